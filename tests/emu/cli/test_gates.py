"""`--require` and `replay --against`."""

import json
import shlex
import subprocess

import bpf_code as b
import needs
import pytest
from processes import X86
from traces import GATEWAY, GATEWAY_ARGS

import emu
from emu.cli.main import run

SOURCE = GATEWAY.with_suffix(".c").read_text()


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    path = tmp_path_factory.mktemp("gates") / "run.trace"
    assert run(["run", "-t", "inscount", "-o", str(path), *map(str, GATEWAY_ARGS)]) == 0
    return path


@pytest.fixture
def build(tmp_path):
    def changed(*pairs):
        text = SOURCE
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "new.c").write_text(text)
        flags = "-O2 -g -target bpf -mcpu=v3 -fno-strict-aliasing -I/usr/include/x86_64-linux-gnu"
        command = [needs.program("clang-19"), *flags.split(), "-c", "new.c", "-o", "new one.o"]
        subprocess.run(command, cwd=tmp_path, check=True)
        return tmp_path / "new one.o"

    return changed


@pytest.mark.parametrize(
    ("test", "status"),
    [
        ("inscount.max<=250", 0),
        (" inscount.max < 1e2 ", 3),
        ("coverage.percent>=99.5%", 3),
        ("coverage.routines.count.calls==1_869", 0),
        ("coverage.routines.length!=3", 3),
        ("returns.XDP_DROP=320", 0),
        ("returns.0>0", 3),
        ("returns.XDP_ABORTED==0", 0),
        ("returns.XDP_ABORTED>0", 3),
    ],
)
def test_requirements(cli, trace, test, status):
    tools = ("-t", "inscount", "-t", "coverage", "--require", test)
    for done in (cli("run", *tools, *GATEWAY_ARGS), cli("replay", *tools, trace)):
        assert (done[0], "is required" in done[2]) == (status, bool(status))
        assert "branch outcomes" in done[1]


def test_saved_results_and_every_program_are_tested(cli, trace):
    assert cli("replay", "--require", "inscount.max<100", trace)[0] == 3
    status, out, err = cli(
        "run", "-t", "inscount", "--require", "inscount.max<1", "--json", GATEWAY
    )
    assert (status, len(out.splitlines()), len(err.splitlines())) == (3, 2, 2)


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("inscount.max", "in quotes"),
        ("inscount.max=>5", "in quotes"),
        ("inscount.max<nan", "in quotes"),
        ("inscount.mox<5", "did you mean 'max'"),
        ("coverage.percent>5", "no tool or total named 'coverage'"),
        ("inscount<5", "is no number; it has instructions"),
    ],
)
def test_a_wrong_requirement_never_passes(cli, trace, test, words):
    status, _, err = cli("replay", "--require", test, trace)
    assert status == 2 and words in err


def test_the_same_build_passes(cli, trace):
    status, out, _ = cli("replay", "--against", GATEWAY, "--json", trace)
    report = json.loads(out)
    assert (status, report["changed"], report["cost"]["change"]) == (0, 0, 0)
    assert report["invocations"] == 1000


def results(cli, path, folder):
    cli("run", path, *GATEWAY_ARGS[1:], "--results", folder / "results")
    return (folder / "results").read_text().splitlines()


@pytest.mark.parametrize("edit", [("ip->ttl <= 1", "ip->ttl <= 0"), (".ttl = 64", ".ttl = 63")])
def test_a_changed_gateway_fails(cli, trace, build, tmp_path, edit):
    new = build(edit)
    pairs = zip(results(cli, GATEWAY, tmp_path), results(cli, new, tmp_path), strict=True)
    expected = [n for n, (one, other) in enumerate(pairs) if one != other]
    status, out, _ = cli("replay", "--against", new, "--json", trace)
    report = json.loads(out)
    assert (status, report["changed"]) == (3, len(expected))
    assert [change["invocation"] for change in report["changes"]] == expected[:10] != []
    text = cli("replay", "--against", new, trace)[1]
    for side in (report["changes"][0]["old"], report["changes"][0]["new"]):
        told = json.loads(cli(*shlex.split(side["explain"])[1:], "--json")[1])["tools"]["explain"]
        assert (told["invocation"], told["verdict"]) == (expected[0], side["verdict"])
        assert side["explain"] in text


def test_faults_are_changes_and_the_comparison_goes_on(cli, trace, build):
    new = build(("if (block && *block)", "if (*block)"))
    status, out, _ = cli("replay", "--against", new, "--json", trace)
    report = json.loads(out)
    assert (status, report["invocations"]) == (3, 1000) and report["changed"] > 100
    assert "NULL pointer" in report["changes"][0]["new"]["verdict"]


def test_state_follows_names_when_code_and_fields_move(cli, build, tmp_path):
    with emu.Session(GATEWAY, trace=tmp_path / "t") as session:
        session.maps["stages"][1], session.globals["tunnelled_port"] = "tunnel", 80
        session.run("gateway")
        (flow,) = session.maps["flows"]
        session.maps["flows"][flow] = {"packets": 7, "bytes": 9}
        saved = session.snapshot()
        session.run("gateway", repeat=3)
        session.restore(saved)
        session.run("gateway")
    new = build(
        ("packets, bytes;", "bytes, spare, packets;"),
        ("{ 1, end - data }", "{ .packets = 1, .bytes = end - data }"),
        (
            'SEC("xdp") int tunnel',
            'SEC("xdp") int first(void *x) { return 0; }\nSEC("xdp") int tunnel',
        ),
    )
    command = ("replay", "--against", new, "--json", tmp_path / "t")
    status, out, _ = cli(*command, "-t", "explain:invocation=4")
    report = json.loads(out)
    assert (status, report["changed"], report["returns"]) == (0, 0, session.report()["returns"])
    assert "3" in report["returns"]
    found = [s["found"] for s in report["tools"]["explain"]["steps"] if s.get("map") == "flows"]
    assert found == [{"bytes": 9, "spare": 0, "packets": 7}]
    costs = {function["name"]: function["change"] for function in report["cost"]["functions"]}
    assert (costs["header_checksum"], costs["gateway"] > 0) == (0, True)


def test_what_cannot_be_compared_is_refused(cli, trace, tmp_path):
    (code := tmp_path / "code.bin").write_bytes(b.helper(5) + b.EXIT)
    with emu.Session(code, isa="ebpf", trace=tmp_path / "mocked") as session:
        session.mock("bpf_ktime_get_ns", lambda call: 4)
        session.run()
    for new, saved, words in (
        (code, tmp_path / "mocked", "a mock that is a function"),
        (X86, trace, "not an eBPF object"),
        (needs.EXAMPLES / "service.bpf.o", trace, "no program named 'gateway'"),
    ):
        status, _, err = cli("replay", "--against", new, saved)
        assert status == 2 and words in err


def against_itself(cli, folder, name):
    saved = needs.FIXTURES / "traces" / "0.1.0" / f"{name}.trace.zst"
    program = emu.open_trace(saved).runs[0].program
    (own := folder / program.name.rpartition("/")[2]).write_bytes(program.data)
    return cli("replay", "--against", own, "--json", saved)


@pytest.mark.parametrize("name", ["ebpf-maps", "ebpf-programs", "agx-apple9-mesa"])
def test_a_released_trace_agrees_with_its_own_build(cli, tmp_path, name):
    status, out, _ = against_itself(cli, tmp_path, name)
    assert (status, {json.loads(line)["changed"] for line in out.splitlines()}) == (0, {0})


def test_kernel_objects_carry_over_until_a_function_mocks_a_helper(cli, tmp_path):
    status, _, err = against_itself(cli, tmp_path, "ebpf-kernel")
    assert status == 2 and "got bpf_get_current_comm from outside" in err
