"""From what a user names on the command line to the reports of its layers.

The command's own process imports none of the user's code, so nothing that a layer does can end it.

- ``targets`` and ``sources``: from a name, a file or a folder to its layers.
- ``capture`` and ``recordings``: from a running program to its layers. ``pickling`` stores a call.
- ``declarations``: what pyproject.toml says about layers.
- ``jobs``: the two things that a worker is asked, to list those layers and to check one.
- ``worker``: a worker process, from the inside. ``processes`` has the command's handle on it, and
  ``dumps`` the files that say where it was when it died.
- ``program`` and ``programs``: the same for the process that runs a program.
- ``forks`` and ``exits``: when a process may be forked, and how a fork ends.
- ``cpython``: the standard library's private names that these need.
- ``batches``: what the workers have told so far, and the reports that follow from it.
- ``pool``: which worker does what, and when one is started or killed.
"""
