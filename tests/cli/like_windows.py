"""Runs the `fedsurv` command without what Python on Windows lacks."""

# These choose their own code by platform as they load, and have other code for Windows.
import asyncio  # noqa: F401
import os
import signal
import stat
import sys
import warnings

import filelock  # noqa: F401
import platformdirs  # noqa: F401

MODULES = "fcntl grp posix pty pwd resource syslog termios tty"
OF_OS = """chown fchmod fchown fdatasync fork forkpty getegid geteuid getgid getpgid getuid killpg link lockf
    mkfifo nice pread pwrite sched_getaffinity setsid statvfs symlink sync wait3 wait4 O_DIRECTORY"""
OF_SIGNAL = "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 alarm pause setitimer"


def fsync_of_files(descriptor, fsync=os.fsync):
    assert stat.S_ISREG(os.fstat(descriptor).st_mode), "Windows cannot flush a folder"
    fsync(descriptor)


if sys.platform != "win32":
    sys.modules.update(dict.fromkeys(MODULES.split()))
    for module, names in ((os, OF_OS), (signal, OF_SIGNAL)):
        for name in names.split():
            vars(module).pop(name, None)
    os.fsync = fsync_of_files
warnings.simplefilter("ignore", EncodingWarning)
warnings.filterwarnings("error", category=EncodingWarning, module="(fedsurv|federation|flows|tasks|storage)")

from fedsurv.cli import main  # noqa: E402

main()
