"""Runs its arguments on a terminal: types a line when they ask, then Ctrl-C, and prints how they ended."""
import os, pty, sys

pid, terminal = pty.fork()
if pid == 0:
    os.execvp(sys.argv[1], sys.argv[1:])
seen = b""
for prompt, keys in [(b"name?", b"Ada\n"), (b"hello Ada", b"\x03")]:
    while prompt not in seen:
        seen += os.read(terminal, 1000)
    os.write(terminal, keys)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
