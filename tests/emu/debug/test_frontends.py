"""The terminal, a DAP client that others wrote, and real gdb."""

import io
import json
import queue
import re
import subprocess
import sys
from pathlib import Path

import pytest
from debugged import SOURCE, line_of, packet
from needs import module, program, shared

import emu
from emu.debug.frontends.dap import Adapter

EMU = [sys.executable, "-m", "emu"]


@pytest.fixture
def debug(cli, monkeypatch):
    def run(script, *args):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(script.encode())))
        return cli("debug", *args)

    return run


def test_mistakes_get_errors_and_the_session_goes_on(debug, gateway):
    wrong = ["bogus", "b nowhere", "b x.c:1", "b 9999", "goto 600", "goto 0 9999", "goto x", "p"]
    wrong += ["p *0", "p ctx = 1", "x/9q ctx", "map no", "up", "d 7", "info", "watch", "group 4"]
    right = ["goto 9", "b count if counter == 5", "c", "bt", "up", "l", "i reg", "map counters"]
    right += ["packet", "disassemble", "x/4xb 0x10000000", "x/s 0x10000001", "i b", "q", "bogus"]
    status, out, err = debug("\ufeff" + "\r\n".join(wrong + right), gateway)
    assert (status, [line[:6] for line in err.splitlines()]) == (0, ["error:"] * len(wrong))
    assert "(invocation 9," in out and f"in tunnel at gateway.bpf.c:{line_of('(TUNNELLED,')}" in out
    assert f"{len(packet(9)) + 20} bytes" in out and "\n5: 3\n" in out


def test_a_file_is_run_first_and_its_fault_can_be_reached(debug, tmp_path):
    (tmp_path / "bad.s").write_text("r1 = 7\nr2 = 1\nr0 = *(u8 *)(r1 + 0)\nexit\n")
    _, out, _ = debug("c\norigin $r1\nrsi\np $r1\n", tmp_path / "bad.s", "--isa", "ebpf")
    assert "`continue` goes to the fault" in out and "This instruction faults" in out
    assert "last written by main, in invocation 0, instruction 0" in out and "$1 = 7" in out


def test_a_shader_shows_its_mask_and_lanes(debug, shader):
    _, out, err = debug("group 1 1\nsi 8\ninfo registers\n", shader)
    assert " ".join(map(hex, range(96, 128))) in out and "mask " in out and not err


def test_an_editor_goes_back_to_a_breakpoint_and_watches_a_map(gateway):
    messaging, schemas = module("debugpy.common.messaging"), module("jsonschema")
    (path,) = Path(module("debugpy").__file__).parent.rglob("debugProtocol.json")
    definitions = json.loads(path.read_text())["definitions"]
    received, stops = [], queue.Queue()

    class Stream(messaging.JsonIOStream):
        def read_json(self, decoder=None):
            received.append(message := super().read_json(decoder))
            return message

    class Editor:
        def event(self, event):
            if event.event == "stopped":
                stops.put(event.body["reason"])

    def ask(command, **arguments):
        return channel.request(command, arguments)

    def move(command):
        ask(command, threadId=1)
        return stops.get(timeout=60)

    def unfold(reference):
        return {v["name"]: v for v in ask("variables", variablesReference=reference)["variables"]}

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*EMU, "debug", "--dap"], **pipes) as adapter:
        channel = messaging.JsonMessageChannel(Stream(adapter.stdout, adapter.stdin), Editor())
        channel.start()
        try:
            assert ask("initialize", adapterID="emu", linesStartAt1=False)["supportsStepBack"]
            for command in ("stackTrace", "launch", "unheard"):
                with pytest.raises(messaging.MessageHandlingError):
                    ask(command)
            ask("launch", trace=str(gateway))
            ask("configurationDone")
            assert stops.get(timeout=60) == "entry"
            ask("evaluate", expression="-goto 8", context="repl")
            stops.get(timeout=60)
            line = line_of("(&blocked, &prefix)") - 1
            made = ask(
                "setBreakpoints",
                source={"path": str(SOURCE)},
                breakpoints=[{"line": line}, {"line": 999}],
            )
            assert [each["verified"] for each in made["breakpoints"]] == [True, False]
            assert move("reverseContinue") == "breakpoint" and len(ask("threads")["threads"]) == 1
            (frame,) = ask("stackTrace", threadId=1)["stackFrames"]
            assert (frame["line"], frame["source"]["path"]) == (line, str(SOURCE))
            scopes = {
                s["name"]: s["variablesReference"]
                for s in ask("scopes", frameId=frame["id"])["scopes"]
            }
            prefix = unfold(unfold(scopes["Locals"])["prefix"]["variablesReference"])
            assert "192.0.2.7" in prefix["address"]["value"]
            assert unfold(scopes["Packet"])["0010"]["value"] == packet(7)[16:32].hex(" ")
            counters = unfold(scopes["Maps"])["counters"]["variablesReference"]
            assert unfold(counters)["0"]["value"] == "8"
            place = ask("dataBreakpointInfo", variablesReference=counters, name="0")["dataId"]
            ask("setDataBreakpoints", breakpoints=[{"dataId": place}])
            pc = frame["instructionPointerReference"]
            listed = ask(
                "disassemble", memoryReference=pc, instructionOffset=-500, instructionCount=900
            )
            assert (
                len(listed["instructions"]) == 900 and listed["instructions"][500]["address"] == pc
            )
            assert ask("readMemory", memoryReference="0x10000000", count=60)["unreadableBytes"] == 6
            assert (move("stepBack"), move("reverseContinue")) == ("step", "data breakpoint")
            assert ask("evaluate", expression="counters[0]")["result"] == "7"
            ask("disconnect")
        finally:
            channel.close()
    assert adapter.returncode == 0
    for message in json.loads(json.dumps(received)):
        name = message.get("event") or (message["command"] if message["success"] else "error")
        schema = {"$ref": f"#/definitions/{name[0].upper()}{name[1:]}{message['type'].title()}"}
        schemas.Draft4Validator({**schema, "definitions": definitions}).validate(message)


@pytest.mark.parametrize(("client", "name"), [("vscode", "invocation 0"), ("neovim", "emu")])
def test_an_editor_that_asks_for_threads_once_gets_no_position_there(gateway, client, name):
    asked = {"initialize": {"clientID": client}, "launch": {}, "threads": {}}
    bodies = [json.dumps({"seq": 1, "command": c, "arguments": a}) for c, a in asked.items()]
    requests = "".join(f"Content-Length: {len(body)}\r\n\r\n{body}" for body in bodies)
    replies = io.BytesIO()
    Adapter(
        lambda *_: emu.open_trace(gateway).cursor(), io.BytesIO(requests.encode()), replies
    ).serve()
    last = json.loads(replies.getvalue().rpartition(b"\r\n")[2])
    assert last["body"]["threads"][0]["name"].startswith(name)


def test_malformed_messages_get_errors(gateway):
    bodies = [b"{", b"[]", b'{"seq": 3, "command": "threads"}']
    sent = b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
    out = subprocess.check_output([*EMU, "debug", "--dap"], input=sent)
    assert (out.count(b'"success": false'), out.count(b'"success": true')) == (2, 1)
    done = subprocess.run(
        [*EMU, "debug", "--gdb", gateway], capture_output=True, text=True, input=""
    )
    assert done.returncode == 2 and "gdb debugs Linux programs" in done.stderr


def gdb(trace, *commands):
    commands = (f"target remote | {' '.join(EMU)} debug --gdb {trace}", *commands)
    flags = [
        "-nx",
        "-batch",
        "-iex",
        "set debuginfod enabled off",
        *(w for c in commands for w in ("-ex", c)),
    ]
    return subprocess.run([program("gdb"), *flags], capture_output=True, text=True, timeout=200)


def test_gdb_goes_from_a_crash_back_to_its_cause(tmp_path):
    source, built = shared("cases/linux/overflow.c"), tmp_path / "overflow"
    subprocess.run([program("gcc"), "-g", "-w", source, "-o", built], check=True)
    for name, args in (("copied", []), ("read", ["x"])):
        with emu.Session(built, trace=tmp_path / name) as session, pytest.raises(emu.Fault):
            session.run(args=args, stdin=b"A" * 24)
    origin = 'eval "monitor origin %lu", &u->count'
    done = gdb(tmp_path / "copied", "c", origin, "watch -l u->count", "reverse-continue", "bt")
    assert "SIGSEGV" in done.stdout and "<total>" in done.stdout and " in fill (" in done.stdout
    assert re.search(r"#0 .*mem(cpy|move)", done.stdout)
    assert re.search(r"last written by \w*mem(cpy|move)", done.stdout + done.stderr)
    with emu.open_trace(tmp_path / "read").cursor() as cursor:
        assert cursor.resume().reason == "fault"
        assert cursor.resume().fault  # which is also the end
        assert cursor.origin("*(char **)($rbp - 8) + 16").call == "read"


def test_gdb_sees_each_thread(process):
    out = gdb(process, "break add", "c", "thread apply all bt", "c", "rsi", "p total").stdout
    assert "add (n=10)" in out and " in main ()" in out and "$1 = 10" in out


def test_gdb_steps_the_thread_that_is_chosen(process):
    out = gdb(process, "break add", "continue", "delete", "thread 1", "stepi", "thread").stdout
    assert "SIGTRAP" not in out and "Current thread is 1 " in out
