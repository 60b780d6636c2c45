// The source and disassembly panes. Each view has show(routine) and select(site).

const KINDS = { c: "control", m: "memory", u: "unknown", p: "" };

function countCell(count, most) {
  return span(`count heat-${heat(count, most)}`, count === undefined ? "" : number(count));
}

function badge(className, text, title) {
  return Object.assign(span(`badge ${className}`, text), { title });
}

/** Call `step` with -1 or 1 for an arrow key, and with 0 for Enter. */
function onKeys(pane, step) {
  pane.onkeydown = (event) => {
    const by = { ArrowUp: -1, ArrowDown: 1, Enter: 0 }[event.key];
    if (by === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    step(by);
  };
}

class SourceView {
  constructor(run, go) {
    Object.assign(this, { run, pane: $("source"), rows: new Map() });
    this.pane.onclick = ({ target }) => {
      const key = target.closest(".row")?.dataset.line;
      if (run.sitesByLine.has(key)) go(run.hrefOfLine(key));
    };
    onKeys(this.pane, (by) => {
      const keys = [...this.rows.keys()].filter((key) => run.sitesByLine.has(key));
      const key = keys[keys.indexOf(this.selected) + by];
      if (key) go(run.hrefOfLine(key), { replace: true });
      if (by === 0) $("disassembly").focus();
    });
  }

  show(routine) {
    const own = (routine.lines ?? []).filter(Boolean);
    const rows = [];
    this.rows.clear();
    for (const file of new Set(own.map(([file]) => file))) {
      const { name, lines } = this.run.files[file];
      let previous;
      for (const [line, text] of Object.entries(lines)) {
        if (!previous) rows.push(element("div", "row file", span("text", basename(name))));
        const row = this.row(`${file}:${line}`, line, text, routine);
        row.classList.toggle("after-gap", line - previous > 1);
        rows.push(row);
        previous = line;
      }
    }
    $("code").classList.toggle("no-source", !rows.length);
    this.pane.style.setProperty("--count-width", `${number(routine.most).length}ch`);
    fillPane(this.pane, rows);
    const start = this.rows.get(own[0]?.join(":"));
    if (start) this.pane.scrollTop = start.offsetHeight * (rows.indexOf(start) - 3);
  }

  row(key, line, text, routine) {
    const sites = this.run.sitesByLine.get(key) ?? [];
    const counts = sites.map((site) => site.routine.counts[site.index]);
    const count = sites.length ? counts.reduce((a, b) => Math.max(a, b)) : undefined;
    const isDead = sites.some((site) => site.routine.dead[site.index]);
    const row = element(
      "div",
      sites.length ? "row" : "row no-code",
      countCell(count, routine.most),
      span("address", line),
      span("text", text),
      isDead && badge("dead", "dead", "An instruction of this line made a dead write"),
    );
    row.dataset.line = key;
    row.classList.toggle("never", count === 0);
    row.classList.toggle("partly", count > 0 && (counts.includes(0) || sites.some(isOneWay)));
    row.classList.toggle("at-fault", sites.some((site) => pcOf(site) === this.run.fault));
    this.rows.set(key, row);
    return row;
  }

  select(site) {
    this.selected = lineOf(site);
    const row = this.rows.get(this.selected);
    mark(this.pane, "selected", [row]);
    if (row) bringIntoPane(this.pane, row);
  }
}

class DisassemblyView {
  constructor(run, go) {
    Object.assign(this, { run, pane: $("disassembly") });
    this.pane.onclick = ({ target }) => {
      const row = target.closest(".row[data-pc]");
      if (row && !target.closest("a")) go(run.href("pc", row.dataset.pc));
    };
    onKeys(this.pane, (by) => {
      const row = this.rows[this.selected + by];
      if (by === 0) row?.querySelector("a")?.click();
      else if (row) go(run.href("pc", row.dataset.pc), { replace: true });
    });
  }

  show(routine) {
    const { offsets, counts, clauses } = routine;
    this.rows = offsets.map((_, index) => this.row({ routine, index }));
    this.selected = -1;
    for (const index of routine.blocks.slice(1)) this.rows[index].classList.add("after-gap");
    const rows = this.rows.flatMap((row, index) =>
      clauses && clauses[index] !== clauses[index - 1] ? [this.clause(routine, index), row] : [row],
    );
    this.pane.style.setProperty("--count-width", `${number(routine.most).length}ch`);
    this.pane.style.setProperty("--address-width", `${hex(routine.pc + routine.size).length - 2}ch`);
    fillPane(this.pane, rows);
    const ran = number(counts.filter(Boolean).length);
    $("routine-facts").textContent = `${ran} of ${plural(offsets.length, "instruction")} ran`;
  }

  clause({ clauses, maskDepths }, index) {
    const text = `clause ${clauses[index]} · mask depth ${maskDepths[index]}`;
    return element("div", "row clause", span("text", text));
  }

  row(site) {
    const { routine, index } = site;
    const [pc, count, target] = [pcOf(site), routine.counts[index], routine.targets[index]];
    const row = element(
      "div",
      "row",
      countCell(count, routine.most),
      span("address", pc.toString(16)),
      routine.maskDepths && span("mask", "▎".repeat(clamp(routine.maskDepths[index], 0, 16))),
      span(
        `text ${KINDS[routine.kinds[index]]}`,
        routine.texts[index],
        routine.symbols[index] && span("symbol", routine.symbols[index]),
        target !== undefined && this.jump(pc, target),
      ),
      ...this.badges(site),
    );
    row.dataset.pc = hex(pc);
    row.classList.toggle("never", !count);
    row.classList.toggle("partly", isOneWay(site));
    row.classList.toggle("at-fault", pc === this.run.fault);
    return row;
  }

  jump(pc, target) {
    const arrow = link(this.run.href("pc", hex(target)), target > pc ? "↓" : "↑");
    return Object.assign(arrow, { tabIndex: -1, title: `Go to ${hex(target)}` });
  }

  *badges(site) {
    const { routine, index } = site;
    const [count, taken, dead] = [routine.counts, routine.taken, routine.dead].map((c) => c[index]);
    if (pcOf(site) === this.run.fault) yield badge("faulted", "fault", "The run ended here");
    if (dead) {
      const title = dead.map(([name, n, of]) => `${name}: dead in ${number(n)} of ${number(of)}`);
      const always = dead.every(([, n, of]) => n === of);
      const text = `${always ? "dead" : "dead at times"}: ${dead.map(([name]) => name).join(" ")}`;
      yield badge("dead", text, title.join("\n"));
    }
    if (count && taken !== undefined) {
      const some = `${clamp(Math.round((100 * taken) / count), 1, 99)}%`;
      const text = `${taken === 0 ? "never" : taken === count ? "always" : some} taken`;
      yield badge(isOneWay(site) ? "partly" : "", text, `${number(taken)} of ${number(count)}`);
    }
  }

  select(site) {
    const related = this.run.sitesByLine.get(lineOf(site)) ?? [];
    const own = related.filter(({ routine }) => routine === site.routine);
    this.selected = site.index;
    mark(this.pane, "related", own.map(({ index }) => this.rows[index]));
    mark(this.pane, "selected", [this.rows[site.index]]);
    bringIntoPane(this.pane, this.rows[site.index]);
  }
}
