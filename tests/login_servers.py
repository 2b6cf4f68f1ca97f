"""Real FTP and SFTP servers on loopback, which show a folder to one user."""

import asyncio
import logging
import os
import threading
import time
from urllib.parse import quote

import asyncssh
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

USER, PASSWORD = "me", "hunter2/p@ss"
HOST = "127.0.0.1"


def backdate(root):
    """Opening waits for the end of the second in which a file was written."""
    then = time.time() - 60
    for path in root.rglob("*"):
        os.utime(path, (then, then), follow_symlinks=False)


class _Server:
    """`logins` has the password of each try."""

    def __enter__(self):
        self.address = f"{HOST}:{self.port}"
        self.url = f"{self.scheme}://{USER}:{quote(PASSWORD, safe='')}@{self.address}"
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self


class FtpServer(_Server):
    """pyftpdlib. A command that is taken out of `commands` is unknown to it."""

    scheme = "ftp"

    def __init__(self, root):
        self.logins, self.commands = logins, commands = [], dict(FTPHandler.proto_cmds)

        class Handler(FTPHandler):
            authorizer, proto_cmds, auth_failed_timeout = DummyAuthorizer(), commands, 0.001

            def ftp_PASS(self, line):
                logins.append(line)
                super().ftp_PASS(line)

        Handler.authorizer.add_user(USER, PASSWORD, str(root), "elradfmw")
        logging.getLogger("pyftpdlib").setLevel(logging.WARNING)
        self._server = FTPServer((HOST, 0), Handler, IOLoop())
        self.port, self._stopped, self._hung_up = self._server.address[1], False, None

    def _serve(self):
        while not self._stopped:
            self._server.ioloop.loop(0.01, blocking=False)
            if done := self._hung_up:
                for link in list(self._server.ioloop.socket_map.values()):
                    if link is not self._server:
                        link.close()
                self._hung_up = None
                done.set()
        self._server.close_all()

    def hang_up(self):
        self._hung_up = done = threading.Event()
        done.wait()

    def __exit__(self, *error):
        self._stopped = True
        self._thread.join()


class SftpServer(_Server):
    """asyncssh. `key` is its host key."""

    scheme = "sftp"

    def __init__(self, root):
        self.logins, self._links = logins, links = [], []

        class Logins(asyncssh.SSHServer):
            def connection_made(self, link):
                links.append(link)

            def password_auth_supported(self):
                return True

            def validate_password(self, user, password):
                logins.append(password)
                return (user, password) == (USER, PASSWORD)

        async def listen():
            return await asyncssh.listen(
                HOST,
                0,
                server_factory=Logins,
                server_host_keys=[self.key],
                sftp_factory=lambda channel: asyncssh.SFTPServer(channel, os.fsencode(root)),
                gss_host=None,
            )

        self.key, self._loop = (
            asyncssh.generate_private_key("ssh-ed25519"),
            asyncio.new_event_loop(),
        )
        self._server = self._loop.run_until_complete(listen())
        self.port = self._server.get_port()

    def _serve(self):
        self._loop.run_forever()

    def hang_up(self):
        async def hang_up():
            for link in self._links:
                link.abort()
            await asyncio.sleep(0.01)

        asyncio.run_coroutine_threadsafe(hang_up(), self._loop).result()

    def __exit__(self, *error):
        self._loop.call_soon_threadsafe(self._server.close)
        self.hang_up()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
