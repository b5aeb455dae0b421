"""An idle server stays so, through the workers' polls and their leaving."""

import time

import idle
from harness import wait_until


def test_idle_minute(make_server, receiver):
    server = make_server(idle.SETTINGS)
    idle.make_idle(server, receiver)

    def has_settled():
        before = idle.written(server)
        time.sleep(6)  # Progress past unwanted messages is saved up to five seconds late.
        return idle.written(server) == before

    wait_until(has_settled)
    written, cpu = idle.written(server), idle.cpu_seconds(server)
    time.sleep(65)
    cpu = idle.cpu_seconds(server) - cpu
    print(f"\nCPU in 65 idle seconds: {cpu:.2f} s")
    assert idle.written(server) == written
    assert cpu < 0.1
