"""A dev pod's PYTHONSTARTUP, which IPython's kernels run too. It has a kernel keep its variables.

It runs in the user's namespace, on any Python, and then runs the file that PYTHONSTARTUP named before.
"""


def _devpod_start(namespace):
    import os
    import sys

    theirs = os.environ.get("DEVPOD_PYTHONSTARTUP")
    shell = namespace["get_ipython"]() if "get_ipython" in namespace else None
    if hasattr(shell, "kernel") and sys.version_info[:2] > (3, 9):
        import importlib.util

        # A kernel that this one starts, as papermill does, inherits the name of its notebook.
        os.environ.pop("PYTHONSTARTUP", None)
        os.environ.update({"PYTHONSTARTUP": theirs} if theirs else {})
        # Under a private name and off sys.path, so that it hides nothing of the image's.
        package = "/opt/devpod/agent/devpod_spawner/agent/variables/__init__.py"
        spec = importlib.util.spec_from_file_location("_devpod_variables", package)
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        try:
            importlib.import_module("_devpod_variables.kernel").attach(shell, "/opt/devpod/run/kernels")
        except Exception as error:
            sys.__stderr__.write("devpod: this kernel's variables will not be kept: " + repr(error) + "\n")
    if theirs and os.path.isfile(theirs):
        namespace["__file__"] = theirs  # Python and IPython both take it out again
        with open(theirs, "rb") as file:
            exec(compile(file.read(), theirs, "exec"), namespace)


__doc__ = None
globals().pop("_devpod_start")(globals())
