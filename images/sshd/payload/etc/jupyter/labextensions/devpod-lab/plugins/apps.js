// Leads a cell's frames and links for the pod's own ports, such as Gradio's, through /proxy/PORT/.
// As they are, they would go to the machine that the browser runs on.

import { PageConfig } from "../lab.js";

const LOOPBACK = ["127.0.0.1", "localhost", "0.0.0.0"];
const baseUrl = PageConfig.getOption("baseUrl");

function leadThroughProxy(element, attribute) {
  if (!element?.closest(".jp-OutputArea") || !/^http:/.test(element[attribute])) return;
  const url = new URL(element[attribute]);
  if (LOOPBACK.includes(url.hostname) && url.port && url.origin !== location.origin) {
    element[attribute] = `${baseUrl}proxy/${url.port}${url.pathname}${url.search}${url.hash}`;
  }
}

export default {
  id: "devpod-lab:apps",
  description: "Leads frames and links for the pod's own ports through its proxy.",
  autoStart: true,
  activate() {
    if (PageConfig.getOption("devpodHasProxy") !== "true") return;
    const frames = document.getElementsByTagName("iframe");
    const leadFrames = () => {
      for (const frame of [...frames]) leadThroughProxy(frame, "src");
    };
    new MutationObserver(leadFrames).observe(document.body, { childList: true, subtree: true });
    addEventListener("pointerdown", (event) => leadThroughProxy(event.target.closest?.("a"), "href"), { capture: true });
  },
};
