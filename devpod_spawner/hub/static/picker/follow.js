// Leads from a form whose pod has joined the queue to that pod's page, and keeps where the user was heading.

const next = new URLSearchParams(location.search).get("next");
const query = next ? `?${new URLSearchParams({ next })}` : "";
location.replace(document.getElementById("devpod-follow").href + query);
