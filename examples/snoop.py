"""Show libbpf-tools' execsnoop a made-up process, and print the event that it sends.

    python examples/snoop.py execsnoop.bpf.o

It needs no root, and no process is started.
"""

import sys

import emu

ARGV = ["/usr/bin/tar", "-czf", "notes.tgz", "notes"]


def snoop(path):
    with emu.Session(path) as session:
        session.kernel.task.update(pid=7301, ppid=7200, uid=1001, comm="bash")
        session.run("tracepoint/syscalls/sys_enter_execve", ctx={"args": [ARGV[0], ARGV]})

        session.kernel.task.comm = "tar"  # execve has replaced the program by the time it returns
        session.run("tracepoint/syscalls/sys_exit_execve", ctx={"ret": 0})

        (event,) = session.maps["events"].events()
        return event


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        for field, value in snoop(sys.argv[1]).items():
            print(f"{field:<10} {value!r}")
    except emu.Error as error:
        sys.exit(f"snoop.py: {error}")
