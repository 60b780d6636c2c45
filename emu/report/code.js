// The source and disassembly panes. Each view has show(routine) and select(site).

const KINDS = { c: "control", m: "memory", u: "unknown", p: "" };

function badge(className, text, title) {
  return Object.assign(span(`badge ${className}`, text), { title });
}

/** For [register, dead, executed] triples. It is bolder if one of them was never read. */
function deadBadge(writes, text) {
  const title = writes.map(([name, n, of]) => `${name}: dead in ${number(n)} of ${number(of)}`);
  return badge(
    writes.some(([, n, of]) => n === of) ? "dead always" : "dead",
    text,
    title.join("\n"),
  );
}

/** Of a part that is neither none nor all. */
const share = (part, whole) => `${clamp(Math.round((100 * part) / whole), 1, 99)}%`;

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
    this.selected = null;
    const keys = new Set(own.map((line) => line.join(":")));
    this.dearest = greatest([...keys].map((key) => this.run.costOfLine(key)));
    for (const file of new Set(own.map(([file]) => file))) {
      const { name, lines } = this.run.files[file];
      let previous;
      for (const [line, text] of Object.entries(lines)) {
        if (!previous) rows.push(element("div", "row file", span("text", basename(name))));
        const row = this.row(`${file}:${line}`, line, text);
        row.classList.toggle("after-gap", line - previous > 1);
        rows.push(row);
        previous = line;
      }
    }
    $("code").classList.toggle("no-source", !rows.length);
    for (const cell of ["count", "address"]) {
      const widths = rows.map((row) => row.querySelector(`.${cell}`)?.textContent.length ?? 0);
      this.pane.style.setProperty(`--${cell}-width`, `${greatest(widths)}ch`);
    }
    fillPane(this.pane, rows);
    const start = this.rows.get(own[0]?.join(":"));
    if (start) this.pane.scrollTop = start.offsetHeight * (rows.indexOf(start) - 3);
  }

  row(key, line, text) {
    const sites = this.run.sitesByLine.get(key) ?? [];
    const counts = sites.map((site) => site.routine.counts[site.index]);
    const count = sites.length ? greatest(counts) : undefined;
    const dead = sites.flatMap((site) => site.routine.dead[site.index] ?? []);
    const row = element(
      "div",
      sites.length ? "row" : "row no-code",
      this.costCell(key),
      span("count", count === undefined ? "" : number(count)),
      span("address", line),
      span("text", text),
      dead.length && span("badges", deadBadge(dead, "dead write")),
    );
    row.dataset.line = key;
    row.classList.toggle("never", count === 0);
    row.classList.toggle("partly", count > 0 && (counts.includes(0) || sites.some(isOneWay)));
    row.classList.toggle(
      "at-fault",
      sites.some((site) => pcOf(site) === this.run.fault),
    );
    this.rows.set(key, row);
    return row;
  }

  costCell(key) {
    const cost = this.run.costOfLine(key);
    const level = Math.min(heatOfCost(cost, this.dearest), HEAT_LEVELS);
    const share = (100 * cost) / this.run.instructions;
    const text = cost && (share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`);
    return Object.assign(span(`line-cost heat-${level}`, text), { title: plural(cost, "instruction") });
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
    this.pane.style.setProperty(
      "--address-width",
      `${hex(routine.pc + routine.size).length - 2}ch`,
    );
    fillPane(this.pane, rows);
    const ran = number(counts.filter(Boolean).length);
    $("routine-facts").textContent = `${ran} of ${plural(offsets.length, "instruction")} ran`;
    if (routine.most > counts[0]) {
      const hottest = hex(pcOf({ routine, index: counts.indexOf(routine.most) }));
      $("routine-facts").append(" · ", link(this.run.href("pc", hottest), "go to the hottest"));
    }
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
      span(`count heat-${heat(count, routine.most)}`, number(count)),
      span("address", pc.toString(16)),
      routine.maskDepths && span("mask", "▎".repeat(clamp(routine.maskDepths[index], 0, 16))),
      span(
        `text ${KINDS[routine.kinds[index]]}`,
        routine.texts[index],
        routine.symbols[index] && span("symbol", routine.symbols[index]),
        target !== undefined && this.jump(pc, target),
      ),
    );
    const badges = [...this.badges(site)];
    if (badges.length) row.append(span("badges", ...badges));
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
    for (const write of dead ?? []) {
      const [register, n, of] = write;
      yield deadBadge([write], `${register} ${n === of ? "always" : share(n, of)} dead`);
    }
    if (count && taken !== undefined) {
      const text = `${taken === 0 ? "never" : taken === count ? "always" : share(taken, count)} taken`;
      yield badge(isOneWay(site) ? "partly" : "", text, `${number(taken)} of ${number(count)}`);
    }
  }

  select(site) {
    const related = this.run.sitesByLine.get(lineOf(site)) ?? [];
    const own = related.filter(({ routine }) => routine === site.routine);
    this.selected = site.index;
    mark(
      this.pane,
      "related",
      own.map(({ index }) => this.rows[index]),
    );
    mark(this.pane, "selected", [this.rows[site.index]]);
    bringIntoPane(this.pane, this.rows[site.index]);
  }
}
