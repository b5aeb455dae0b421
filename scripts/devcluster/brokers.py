"""Throw-away message brokers, which listen on loopback only."""

import secrets
import socket
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from .installation import ROOT, ClusterError, Installation, run
from .server import HOST, free_port

AnyBroker = TypeVar("AnyBroker", bound="Broker")

START_TIMEOUT = 240
USER = "outbox"


class Broker:
    """ "with" starts it, and then kills it.

    With `identity`, which is the PEM text of a key and its certificate, `tls_port` has TLS and
    asks for a client's certificate from the authority `ca`.
    """

    ready_line: str

    def __init__(self, installation: Installation, identity: str = "", ca: str = "") -> None:
        self.installation = installation
        self.directory = installation.make_directory("broker")
        self.port, self.tls_port = free_port(), free_port()
        self.password = secrets.token_hex(12)
        self.has_tls = bool(identity)
        self.processes: list[subprocess.Popen[bytes]] = []
        self._log = self.write("log", "")
        self.identity_file = self.write("identity.pem", identity)
        self.ca_file = self.write("ca.pem", ca)

    def __enter__(self: AnyBroker) -> AnyBroker:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it serves clients.  After kill(), it recovers its data."""
        position = self._log.stat().st_size
        self.launch()
        deadline = time.monotonic() + START_TIMEOUT
        while self.ready_line.encode() not in self._log.read_bytes()[position:]:
            if self.processes[-1].poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise ClusterError(f"the broker did not start:\n{self._log.read_text()[-4000:]}")
            time.sleep(0.1)

    def kill(self) -> None:
        while self.processes:
            process = self.processes.pop()
            process.kill()
            process.wait()

    def launch(self) -> None:
        raise NotImplementedError

    def write(self, name: str, content: str) -> Path:
        path = self.directory / name
        path.write_text(content)
        self.installation.hand_over(path)
        return path

    def configure(self, name: str, settings: Mapping[str, object]) -> Path:
        return self.write(name, "".join(f"{key}={value}\n" for key, value in settings.items()))

    def spawn(self, command: Sequence[str | Path], environment: Mapping[str, object]) -> None:
        """The process ends with this one, should this one be killed."""
        options = self.installation.as_server
        options["env"].update({name: str(value) for name, value in environment.items()})
        with self._log.open("ab") as log:
            self.processes.append(
                subprocess.Popen(
                    ["setpriv", "--pdeathsig=KILL", *command],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    **options,
                )
            )


class Kafka(Broker):
    """One KRaft node that creates no topic by itself.  `tls_port` also asks for USER's password."""

    ready_line = "Kafka Server started"

    @property
    def address(self) -> str:
        return f"{HOST}:{self.port}"

    def launch(self) -> None:
        java = ["java", "-Xmx1g", "-cp", f"{run([ROOT / 'scripts/install-kafka'])}/*"]
        properties = self.directory / "server.properties"
        if not properties.exists():
            self.configure(properties.name, self._settings())
            scram = f"SCRAM-SHA-256=[name={USER},password={self.password}]"
            arguments = ["format", "-t", secrets.token_hex(11), "-c", str(properties), "-S", scram]
            run([*java, "kafka.tools.StorageTool", *arguments], **self.installation.as_server)
        self.spawn([*java, "kafka.Kafka", properties], {})

    def _settings(self) -> dict[str, object]:
        controller = f"{HOST}:{free_port()}"
        listeners = f"PLAINTEXT://{self.address}"
        secure: dict[str, object] = {}
        if self.has_tls:
            listeners += f",SASL_SSL://{HOST}:{self.tls_port}"
            secure = {
                "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                "allow.everyone.if.no.acl.found": "true",
                "ssl.keystore.type": "PEM",
                "ssl.keystore.location": self.identity_file,
                "ssl.truststore.type": "PEM",
                "ssl.truststore.location": self.ca_file,
                "listener.name.sasl_ssl.ssl.client.auth": "required",
                "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
                "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                    "org.apache.kafka.common.security.plain.PlainLoginModule required "
                    f'user_{USER}="{self.password}";'
                ),
                "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": (
                    "org.apache.kafka.common.security.scram.ScramLoginModule required;"
                ),
            }
        return secure | {
            "node.id": 1,
            "process.roles": "broker,controller",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "log.dirs": self.directory / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
        }


class RabbitMQ(Broker):
    """One node with a port mapper of its own, which takes messages of up to 1 MB."""

    ready_line = "Server startup complete"

    @property
    def url(self) -> str:
        return f"amqp://{USER}:{self.password}@{HOST}:{self.port}"

    def launch(self) -> None:
        mapper_port = free_port()
        environment = {
            "HOME": self.directory,
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": mapper_port,
            "ERL_FLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_CONF_ENV_FILE": self.write("environment", ""),
            "RABBITMQ_CONFIG_FILE": self.configure("rabbitmq.conf", self._settings()),
            "RABBITMQ_ADVANCED_CONFIG_FILE": self.write("advanced.config", "[]."),
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.write("plugins", "[]."),
            "RABBITMQ_MNESIA_BASE": self.directory / "data",
            "RABBITMQ_LOG_BASE": self.directory,
            "RABBITMQ_LOGS": "-",
            # The script then becomes the server, and does not stay as its parent.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        self.spawn(["epmd"], environment)
        while self.processes[-1].poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex((HOST, mapper_port)) == 0:
                    break
            time.sleep(0.02)
        self.spawn(["/usr/lib/rabbitmq/bin/rabbitmq-server"], environment)

    def _settings(self) -> dict[str, object]:
        secure: dict[str, object] = {
            "listeners.ssl.1": f"{HOST}:{self.tls_port}",
            "ssl_options.certfile": self.identity_file,
            "ssl_options.keyfile": self.identity_file,
            "ssl_options.cacertfile": self.ca_file,
            "ssl_options.verify": "verify_peer",
            "ssl_options.fail_if_no_peer_cert": "true",
        }
        return (secure if self.has_tls else {}) | {
            "listeners.tcp.1": f"{HOST}:{self.port}",
            "distribution.listener.interface": HOST,
            "default_user": USER,
            "default_pass": self.password,
            "max_message_size": 1024 * 1024,
        }
