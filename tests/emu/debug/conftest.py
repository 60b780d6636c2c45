import struct
import subprocess
from itertools import count

import pytest
from debugged import packet, record_gateway
from needs import EXAMPLES, program

import emu

THREADS = """
#include <pthread.h>
#include <unistd.h>
long total; char text[8];
void add(long n) { total += n; }
void *work(void *n) {
    for (int i = 0; i < 3; i++)
        add((long)n);
    return 0;
}
int main(void) {
    pthread_t other;
    read(0, text, 8);
    pthread_create(&other, 0, work, (void *)10);
    pthread_join(other, 0);
    work((void *)1);
    return 0;
}
"""


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    return record_gateway(tmp_path_factory.mktemp("debug"), EXAMPLES / "gateway.bpf.o")


@pytest.fixture(scope="session")
def restored(tmp_path_factory):
    """Its session has a mock that is a function, and goes back to a snapshot."""
    path = tmp_path_factory.mktemp("debug") / "restored.trace"
    with emu.Session(EXAMPLES / "gateway.bpf.o", trace=path) as session:
        answers, start = count(), session.snapshot()
        session.mock("bpf_xdp_adjust_head", lambda *_: -(next(answers) % 2))
        for number in range(12):
            session.run("gateway", packet=packet(number))
            if number == 7:
                session.restore(start)
    return path


@pytest.fixture(scope="session")
def shader(tmp_path_factory):
    path = tmp_path_factory.mktemp("debug") / "shader.trace"
    buffers = {0: struct.pack("<128f", *range(128)), 1: bytes(8)}
    with emu.Session(EXAMPLES / "shaders/reduce.s", trace=path) as session:
        for _ in range(2):
            session.run(grid=128, threadgroup=64, buffers=buffers, uniforms={"u4l": 0})
    return path


@pytest.fixture(scope="session")
def process(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debug")
    (folder / "threads.c").write_text(THREADS)
    build = [program("gcc"), "-g", "-w", "-static", "-pthread", "threads.c", "-o", "threads"]
    subprocess.run(build, cwd=folder, check=True)
    with emu.Session(folder / "threads", trace=folder / "threads.trace") as session:
        session.run(stdin=b"abcdefgh")
        session.run(stdin=b"12345678")
    return folder / "threads.trace"
