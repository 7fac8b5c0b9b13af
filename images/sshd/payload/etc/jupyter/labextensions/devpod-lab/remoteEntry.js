// The entry point of a prebuilt JupyterLab extension: the module federation container that a bundler would generate.
// It loads each file of plugins/ as it is, so there is nothing to build. A file's default export is its plugin.
// No folder here may be named "static", which JupyterLab lets browsers cache for good.

(() => {
  const here = document.currentScript.src;
  const load = (path) => import(new URL(path, here).href);
  let sharedScope;

  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["devpod-lab"] = {
    // It must not wait for anything: JupyterLab starts at the page's load event, and would miss it.
    init(scope) {
      sharedScope = scope;
    },

    async get() {
      const lab = await load("lab.js");
      await lab.connect(sharedScope);
      const files = JSON.parse(lab.PageConfig.getOption("devpodPlugins"));
      const plugins = [];
      for (const { value, reason } of await Promise.allSettled(files.map((file) => load(`plugins/${file}`)))) {
        if (value) plugins.push(value.default);
        else console.error(reason);
      }
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
