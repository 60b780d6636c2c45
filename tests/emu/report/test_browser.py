"""Reports in headless Chromium. No test may cause a console message or a second request."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import bpf_code as b
import captures
import processes
import pytest
from browser import Browser
from needs import EXAMPLES, FIXTURES
from traces import GATEWAY, GATEWAY_ARGS

from emu.cli.main import run

MARKUP = FIXTURES / "report" / "markup_in_each_name_of_it.bpf.o"
SHADER = EXAMPLES / "shaders" / "row_sum.m4.s"
BAD_NAME = '"><img src=x onerror=pwned=1>'
SELECTED = "#disassembly .selected"
BACK = "new Promise((done) => { addEventListener('hashchange', done); history.back() })"


def write_report(folder, *args, flags=(), name="run.trace"):
    assert run(["run", "-o", str(folder / name), *map(str, args)]) != 2
    page = folder / "report.html"
    assert run(["report", str(folder / name), "-o", str(page), *map(str, flags)]) == 0
    return page


@pytest.fixture(scope="module")
def chromium():
    browser = Browser()
    yield browser
    browser.close()


@pytest.fixture
def tab(chromium):
    chromium.problems.clear()
    yield chromium
    assert chromium.evaluate("[typeof pwned, document.images.length]") == ["undefined", 0]
    assert chromium.problems == []
    assert [url.partition(":")[0] for url in chromium.requests] == ["file"]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    return write_report(tmp_path_factory.mktemp("gateway"), *GATEWAY_ARGS)


@pytest.fixture(scope="module")
def markup(tmp_path_factory):
    """Packets of 60, 60, 60 and 14 bytes. The last one faults."""
    folder = tmp_path_factory.mktemp("markup")
    data = MARKUP.read_bytes()
    for name in (b"a_routine_with_room_for_markup_in_its_name", b"markup_in_each_name_of_it.bpf"):
        data = data.replace(
            name, f"{BAD_NAME}</script>".encode().ljust(len(name), b"_")[: len(name)]
        )
    (program := folder / f"{BAD_NAME}.o").write_bytes(data)
    (pcap := folder / "in.pcap").write_bytes(
        captures.pcap([(0, bytes(n)) for n in (60, 60, 60, 14)])
    )
    return write_report(folder, program, "--pcap", pcap, name=f"{BAD_NAME}.trace")


def selection(tab):
    """The selected source line, instruction and block."""
    return (
        *tab.each("#source .selected .address"),
        *tab.each(SELECTED, "node.dataset.pc"),
        *tab.each("#graph .selected", "`0x${Number(node.dataset.pc).toString(16)}`"),
    )


def visit_each_routine(tab):
    """For each: how many instructions and blocks are shown."""
    return tab.evaluate("""(async () => {
        const [menu, shown] = [document.querySelector("#routine"), []];
        const count = (selector) => document.querySelectorAll(selector).length;
        for (const option of menu.options) {
            option.selected = true;
            menu.dispatchEvent(new Event("change"));
            while (!count("#graph > *")) await new Promise((done) => setTimeout(done));
            shown.push([count("#disassembly [data-pc]"), count("#graph .block")]);
        }
        return shown;
    })()""")


def is_in_sight(tab, selector):
    """A pane's new rows cannot be hit until a frame has found them near the screen."""
    tab.evaluate(f"""(async () => {{
        const isDrawn = (node) => node.checkVisibility({{contentVisibilityAuto: true}});
        for (let frames = 0; frames < 10; frames++) {{
            if ([...document.querySelectorAll("{selector}")].every(isDrawn)) return;
            await new Promise(requestAnimationFrame);
        }}
    }})()""")
    box = "node.getBoundingClientRect()"
    return tab.each(selector, f"node.contains(document.elementFromPoint({box}.x + 5, {box}.y + 5))")


@pytest.mark.parametrize(("scheme", "is_light"), [("light", True), ("dark", False)])
def test_gateway_has_every_view(tab, gateway, scheme, is_light):
    tab.open(gateway, scheme=scheme)
    (colour,) = tab.each("body", "getComputedStyle(node).backgroundColor.match(/\\d+/)[0]")
    assert (int(colour) > 128) == is_light
    assert tab.each("#returns li") == ["XDP_PASS608", "XDP_DROP320", "XDP_TX72"]
    assert sum(tab.each("#histogram g", "+node.dataset.invocations")) == 1000
    assert tab.each("#routine option") == ["gateway", "count", "tunnel"]
    assert "1,000" in tab.each("#graph .edge text")
    assert tab.each("#registers .labels > :not(.peak)") == [f"r{n}" for n in range(10)]
    assert tab.each("#registers .pressure", "node.getBoundingClientRect().height > 50") == [True]
    assert all(rows and blocks for rows, blocks in visit_each_routine(tab))


def test_markup_shows_as_text(tab, markup):
    tab.open(markup)
    for selector in (".title", "#fault", "#routine", "#source .file", "#flame", "#routines"):
        assert BAD_NAME in tab.each(selector)[0], selector
    source = tab.each("#source", "node.innerText")[0]
    assert '</script><img src=x onerror="window.pwned = 1"> <!-- &amp;' in source
    assert "</template></svg><script>window.pwned = 1</script>" in source
    assert '"</style>{{ 7 * 7 }} never runs"' in tab.each("#never-ran")[0]
    tab.click("#graph-code")
    assert "</template></svg><script>" in tab.each("#graph")[0]
    tab.click("#never-ran a")
    assert selection(tab) == ("17", "0x50", "0x50")
    assert f"<{BAD_NAME}</script>" in tab.each("#disassembly .symbol")[-1]


def test_the_policy_stops_a_script_that_is_not_the_pages_own(tab, markup, tmp_path):
    page = tmp_path / "changed.html"
    page.write_text(markup.read_text().replace("</body>", "<script>pwned = 1</script></body>"))
    tab.open(page)
    assert "Content Security Policy" in tab.problems.pop()["entry"]["text"]


def test_counts_and_marks(tab, markup):
    tab.open(markup, "#routine=filter")
    counts = dict(zip(tab.each("#source .address"), tab.each("#source .count"), strict=True))
    assert counts == {
        **dict.fromkeys(["7", "10", "12", "14", "16", "18"], "4"),
        "17": "0",
        "19": "3",
    }
    assert tab.each("#source .never .address") == ["17"]
    assert tab.each("#disassembly .never .address") == ["50", "60", "68"]
    assert tab.each("#disassembly [data-pc='0x10'] .dead") == ["r0 75% dead"]  # not at a fault
    assert tab.each("#disassembly .partly .badge") == ["never taken", "always taken"]
    assert tab.each("#graph .heat-0", "+node.dataset.pc") == [0x50]
    assert tab.each("#dearest td:nth-child(2)") == ["14", "14", "14", "11"]


def test_a_fault_links_to_its_line(tab, markup):
    tab.open(markup)
    assert tab.each("#fault h2") == ["Fault in invocation 3"]
    tab.click("#fault li:nth-child(2) a")
    assert selection(tab) == ("18", "0x78", "0x70")
    tab.click("#fault li:nth-child(1) a")
    assert selection(tab) == ("7", "0x0", "0x0")
    assert is_in_sight(tab, ".at-fault") == [True, True]


def test_the_views_are_linked(tab, markup):
    tab.open(markup, "#routine=filter")
    tab.click("#source [data-line='0:14']")
    assert selection(tab) == ("14", "0x28", "0x10")
    assert tab.each("#disassembly .related .address") == ["28", "30", "38"]
    tab.click("#disassembly [data-pc='0x40']")
    assert selection(tab) == ("16", "0x40", "0x40")
    assert "r6 from 0x20" in tab.each("#inspector")[0]
    tab.click("#graph [data-pc='112'] rect")
    assert selection(tab) == ("18", "0x70", "0x70")
    tab.click("#registers svg")
    assert tab.each("#registers .cursor", "node.x.baseVal.value") == [2]
    assert selection(tab) == ("12", "0x20", "0x10")
    tab.click("#inspector a:last-child")
    assert tab.each(SELECTED, "node.dataset.pc")[0] in ("0x18", "0x28", "0x40", "0x70")
    tab.evaluate(BACK)
    assert selection(tab) == ("12", "0x20", "0x10")


def test_keyboard(tab, markup):
    tab.open(markup, "#pc=0x70")
    tab.evaluate("document.querySelector('#disassembly').focus()")
    tab.press("ArrowDown")
    assert tab.evaluate("location.hash") == "#pc=0x78"
    tab.press("Enter")
    assert selection(tab) == ("7", "0x0", "0x0")
    tab.evaluate("document.querySelector('#source').focus()")
    tab.press("ArrowDown")
    assert selection(tab) == ("10", "0x10", "0x10")


def test_anchors(tab, gateway):
    tab.open(gateway, "#line=gateway.bpf.c:72")
    assert tab.each("#routine :checked") == ["tunnel"]
    assert "bpf_xdp_adjust_head" in tab.each("#source .selected")[0]
    assert is_in_sight(tab, ".row.selected") == [True, True]
    for fragment in ("#pc=zz", "#line=nowhere", "#run=length&routine=none"):
        tab.open(gateway, fragment)
        assert "not among the code" in tab.each("#inspector")[0]
    tab.click("nav a[href='#view=findings']")
    assert is_in_sight(tab, "#never-ran h2") == [True]


def test_flame_graph_zooms(tab, gateway):
    def widths():
        return tab.each(".frame", "[node.textContent, Math.round(parseFloat(node.style.width))]")

    tab.open(gateway)
    whole = widths()
    inlined = "header_checksum (inlined)"
    callers = [["all", 100], ["gateway", 100]]
    assert whole == [*callers, ["count", 18], ["tunnel", 7], [inlined, 2], ["count", 1]]
    tab.click(".frame:nth-child(4)")
    assert widths() == [*callers, ["tunnel", 100], [inlined, 27], ["count", 10]]
    tab.press("Escape")
    assert widths() == whole
    tab.click(".frame:nth-child(4)")
    tab.click("#flame-facts a")
    assert tab.each("#routine :checked") == ["tunnel"]


def test_zoom_filter_and_copy(tab, gateway):
    tab.open(gateway)
    for card in ("#graph-card", "#registers-card"):
        tab.click(f"{card} [data-zoom=fit]")
        assert tab.each(f"{card} .pane", "node.scrollWidth > node.clientWidth") == [False]
        tab.click(f"{card} [data-zoom=in]")
        assert tab.each(f"{card} .pane", "node.scrollWidth > node.clientWidth") == [True]
    tab.click("#routine-filter")
    tab.call("Input.insertText", text="TUN")
    assert tab.each("#routines tr:not([hidden]) a") == ["tunnel", "header_checksum"]
    tab.evaluate("navigator.clipboard.writeText = async (text) => { window.copied = text }")
    tab.click("#histogram g:last-child")
    tab.click("#chosen-bar .copy")
    assert tab.evaluate("copied") == tab.each("#dearest code")[0]
    assert tab.evaluate("copied").startswith("emu replay --only 193 -t itrace --events ")


def test_several_programs(tab, tmp_path):
    tab.open(write_report(tmp_path, GATEWAY, flags=["--quick"]), "#run=1")
    assert tab.each("h1") == tab.each("#run :checked") == ["gateway"]
    assert "--quick" in tab.each("#registers")[0]
    tab.click("#routines a")
    assert tab.each("h1") == ["gateway"]
    tab.evaluate("document.querySelector('#run').focus()")
    tab.press("ArrowUp")
    assert tab.each("h1") == ["tunnel"]
    assert tab.each("#routine option") == ["tunnel", "count"]  # not the other program's code
    assert "struct flow" not in tab.each("#never-ran")[0]


def test_a_fault_in_another_run_is_pointed_out(tab, tmp_path):
    tab.open(write_report(tmp_path, GATEWAY, "--packet", "00", "--max-instructions", 12))
    assert (tab.each("h1"), tab.each("#fault")) == (["tunnel"], [])
    tab.click("#other-faults a")
    assert tab.each("h1") == ["gateway"]
    assert "budget" in tab.each("#fault")[0]


def test_a_run_with_no_invocation(tab, tmp_path):
    (tmp_path / "empty.pcap").write_bytes(captures.pcap([]))
    tab.open(write_report(tmp_path, GATEWAY, "--prog=gateway", "--pcap", tmp_path / "empty.pcap"))
    assert tab.each(".tile strong")[:2] == ["0", "0.0%"]
    assert len(visit_each_routine(tab)) == 3


def test_shader(tab, tmp_path):
    tab.open(write_report(tmp_path, shutil.copy(SHADER, tmp_path / f"{BAD_NAME}.m4.s")))
    assert BAD_NAME in tab.each(".title")[0]
    assert "counts are structural" in tab.each(".note")[0]
    assert tab.each(".clause")[:2] == ["clause 0 · mask depth 0", "clause 1 · mask depth 0"]
    depths = dict(
        tab.each(
            "[data-pc]:has(.mask)",
            "[node.lastChild.textContent, node.children[2].textContent.length]",
        )
    )
    assert (depths["isub r1, r1, 1"], depths["fmul r2, r2, 0.5"], depths["end"]) == (2, 1, 0)
    assert len(tab.each("#graph .edge.back")) == 1
    assert tab.each("#graph-facts") == ["5 blocks, 1 loop"]


@pytest.mark.parametrize("isa", processes.ISAS)
def test_process_with_its_source(tab, tmp_path, isa):
    program = shutil.copy(processes.cases(isa), tmp_path / BAD_NAME)
    page = write_report(tmp_path, "--", program, "none", flags=["--source", processes.NATIVE])
    tab.open(page, "#routine=same")
    assert tab.each("h1") == [BAD_NAME]
    lines = (processes.NATIVE / "cases.c").read_text().expandtabs(4).splitlines()
    assert tab.each("#source [data-line] .text") == lines
    dearest = tab.each(
        "#lines code[data-file$='cases.c']", "[+node.dataset.line, node.textContent]"
    )
    assert dearest and all(text == lines[line - 1].strip() for line, text in dearest)
    assert all(rows and blocks for rows, blocks in visit_each_routine(tab))


@pytest.mark.parametrize("case", ["bad_jump", "endless_recursion", "rewrite"])
def test_processes_that_leave_their_own_code(tab, tmp_path, case):
    tab.open(write_report(tmp_path, "--", processes.X86, case, flags=["--quick"]))
    assert len(tab.each("#fault")) == (case != "rewrite")
    assert len(tab.each("#fault li")) <= 13
    assert case in tab.each("#routines a")
    assert tab.each("#disassembly [data-pc]")


def test_ls(tab, tmp_path):
    page = write_report(tmp_path, "--", processes.system_program("ls"), tmp_path)
    tab.open(page, "#routine=strlen")
    assert re.fullmatch(r"_*strlen_\w+ · libc.so.6", tab.each("#routine :checked")[0])
    tab.open(page, "#routine=malloc")
    assert page.stat().st_size < 10 << 20
    assert tab.each("#routine :checked") == ["malloc · libc.so.6"]
    assert "routines that ran" not in "".join(tab.each("#left-out"))
    assert tab.each(".frame.library")


def test_ten_thousand_instructions_with_packed_graphs(tab, tmp_path):
    steps, last = 3400, b.mov(0, 2) + b.EXIT
    body = (b.branch(0x50, 0, 0, 1) + b.mov(3, 1) + b.mov(4, 1)) * steps
    code = b.mov(0, 0) + b.call(3 * steps + 1) + body + b.EXIT + last
    Path(tmp_path / "large.bin").write_bytes(code)
    page = write_report(tmp_path, tmp_path / "large.bin", "--isa", "ebpf")
    tab.open(page, f"#pc={8 * 10_000:x}")
    assert page.stat().st_size < 3 << 20
    assert is_in_sight(tab, SELECTED) == [True]
    assert len(tab.each("template[data-packed]")) == 1
    assert visit_each_routine(tab) == [[3 * steps + 3, steps + 2], [2, 1]]


def focused(tab, selector):
    return tab.evaluate(f"document.activeElement.matches({json.dumps(selector)})")


def test_tab_reaches_every_control_once(tab, gateway):
    tab.open(gateway)
    controls = "a:not([tabindex='-1']), button:enabled, select, input, [tabindex='0']"
    count = tab.evaluate(f"""(() => {{
        window.unvisited = new Set([...document.querySelectorAll({json.dumps(controls)})]
            .filter((node) => node.checkVisibility()));
        addEventListener("focusin", ({{ target }}) => unvisited.delete(target));
        return unvisited.size;
    }})()""")
    for _ in range(count + 3):  # a bar shows its own button, and a list that scrolls is a stop
        tab.press("Tab")
    assert count > 100 and tab.evaluate("[...unvisited].map((node) => node.outerHTML)") == []


def test_the_flame_graph_leaves_other_keys_alone(tab, gateway):
    tab.open(gateway)
    tab.click(".frame:nth-child(1)")
    tab.press("Tab")
    assert focused(tab, ".frame:nth-child(2)")
    tab.press("Enter")
    assert tab.each("#flame-facts a") == ["gateway"]
    for key in ("key: 'F5'", "key: 'f', ctrlKey: true"):
        event = f"new KeyboardEvent('keydown', {{{key}, bubbles: true, cancelable: true}})"
        assert tab.evaluate(f"document.activeElement.dispatchEvent({event})")


@pytest.mark.parametrize("link", ["#one-way a", "#lines a", "#inspector a", "#routines a", None])
def test_arrow_keys_step_after_a_link(tab, gateway, link):
    tab.open(gateway, "#pc=0x590")
    if link:
        tab.click(link)
    before = selection(tab)
    tab.press("ArrowDown")
    assert selection(tab)[1] != before[1]


def test_blocks_take_focus_and_lead_to_their_captions(tab, gateway):
    tab.open(gateway)
    tab.evaluate("document.querySelector('#graph').focus()")
    tab.press("Tab")
    assert focused(tab, "#graph .block")
    captions = tab.each("#graph .block", "node.querySelector('.source')?.textContent")
    for caption in captions[1:]:
        tab.press("ArrowDown")
        assert focused(tab, "#graph .block.selected")
        lines = [" ".join(line.split()) for line in tab.each("#source .selected .text")]
        assert not caption or lines[0].startswith(caption.removesuffix("…").strip())
    tab.press("Enter")
    assert focused(tab, "#disassembly")
    tab.click("#graph .block:nth-of-type(n) .source")
    assert tab.each("#source .selected .text")[0].strip() == captions[0]


def test_cost_by_line(tab, gateway):
    tab.open(gateway)
    assert tab.each("#lines tbody tr:first-child td")[::3][:2] == ["gateway.bpf.c:103", "11.8%"]
    assert tab.each("#source [data-line='0:103'] .line-cost.heat-5") == ["11.8%"]
    assert tab.each("#source [data-line='0:93'] .line-cost", "node.matches('.heat-5')") == [False]
    tab.click("#lines a")
    assert selection(tab)[0] == "103"


def test_the_address_keeps_the_routine_and_back_undoes_the_menu(tab, gateway):
    tab.open(gateway, "#routine=tunnel")
    tab.click("nav a[href*='graph-card']")
    tab.open(gateway, tab.evaluate("location.hash"))
    assert tab.each("#routine :checked") == ["tunnel"]
    assert is_in_sight(tab, "#graph-card h3") == [True]
    tab.open(gateway)
    tab.evaluate("document.querySelector('#routine').focus()")
    tab.press("ArrowDown")
    assert tab.each("#routine :checked") == ["count"] and focused(tab, "#routine")
    tab.evaluate(BACK)
    assert (tab.each("#routine :checked"), selection(tab)) == (["gateway"], ())


def test_an_address_is_hex_and_inlined_code_is_named(tab, gateway):
    tab.open(gateway, "#pc=590")
    assert tab.each(SELECTED, "node.dataset.pc") == ["0x590"]
    tab.open(gateway, "#line=gateway.bpf.c:66")
    assert "in header_checksum, inlined at gateway.bpf.c:89" in tab.each("#inspector")[0]


def test_a_partial_write_does_not_read_a_dead_one(tab, tmp_path):
    (source := tmp_path / "a.s").write_text(
        ".globl _start\n_start: sete %al; setne %al; mov $60, %eax; xor %edi, %edi; syscall\n"
    )
    command = [
        processes.system_program("gcc"),
        "-static",
        "-nostdlib",
        source,
        "-o",
        tmp_path / "a",
    ]
    subprocess.run(command, check=True)
    tab.open(write_report(tmp_path, tmp_path / "a"), "#routine=_start")
    (text,) = tab.each("#inspector")
    assert "rax dead in 1 of 1" in text and "partly overwritten at" in text
    assert "read at" not in text


def test_findings_keep_parts_of_lines_and_name_the_missed_side(tab, gateway, tmp_path):
    tab.open(gateway)
    assert "if (value)never went to line 57 (ran 1,869x)" in tab.each("#one-way")[0]
    tab.open(write_report(tmp_path, GATEWAY, "--prog", "gateway", flags=["--quick"]))
    remarks = tab.each("#never-ran td:last-child")
    assert "" in remarks and any(remark.startswith("part of the line") for remark in remarks)


def test_findings_do_not_claim_another_program_s_code(tab, tmp_path):
    tab.open(write_report(tmp_path, FIXTURES / "tools" / "frames.bpf.o", flags=["--quick"]))
    texts = []
    for run_number in range(len(tab.each("#run option"))):
        tab.open(tmp_path / "report.html", f"#run={run_number}")
        texts += tab.each("#never-ran .empty")
    assert texts and all("out of its reach" in text for text in texts)


def test_a_filter_with_no_match_says_so(tab, gateway):
    tab.open(gateway)
    assert tab.each("#no-routine", "node.checkVisibility()") == [False]
    tab.click("#routine-filter")
    tab.call("Input.insertText", text="nothing")
    assert tab.each("#no-routine", "node.checkVisibility()") == [True]


def test_badges_cover_no_text_in_a_narrow_window(tab, gateway):
    tab.open(gateway, "#line=gateway.bpf.c:120", size=(1280, 800))
    gaps = tab.each(
        ".badges",
        "node.getBoundingClientRect().left - node.previousSibling.getBoundingClientRect().right",
    )
    assert len(gaps) > 5 and min(gaps) >= -0.5
