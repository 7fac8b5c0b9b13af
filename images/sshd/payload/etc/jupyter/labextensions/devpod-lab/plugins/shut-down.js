// Keeps File > Shut Down from ending the kernels first, so that the pod can save their variables as it stops.

export default {
  id: "devpod-lab:shut-down",
  description: "Leaves the kernels to the pod at a shutdown.",
  autoStart: true,
  activate({ commands, serviceManager: { sessions } }) {
    // This comes as the command opens its dialog, which lets nothing else be clicked until `result` settles.
    commands.commandExecuted.connect((_, { id, result }) => {
      if (id !== "filemenu:shutdown") return;
      sessions.shutdownAll = async () => {};
      result.finally(() => delete sessions.shutdownAll);
    });
  },
};
