// All that is known of the selected instruction.

const MOST_LINKS = 6;

class Inspector {
  constructor(run) {
    Object.assign(this, { run, box: $("inspector") });
  }

  show() {
    this.say("Select a line, an instruction or a block to see its counts and where its values go.");
  }

  say(text) {
    this.box.replaceChildren(element("p", "faint", text));
  }

  select(site) {
    const { routine, index } = site;
    const heading = element(
      "p",
      "",
      element("code", "", element("b", "", hex(pcOf(site))), `  ${routine.texts[index]}`),
      ...[routine.comments[index], ...this.places(site)]
        .filter(Boolean)
        .map((t) => span("faint", t)),
    );
    const facts = [...this.counts(site), ...this.values(site)];
    this.box.replaceChildren(heading, element("p", "", ...facts));
  }

  *places(site) {
    const { routine, index } = site;
    const [file, line] = routine.lines?.[index] ?? [];
    if (line) yield `${basename(this.run.files[file].name)}:${line}`;
    const inlined = routine.chains?.[routine.inlined[index]];
    if (inlined) yield inlined;
    if (routine.base) yield `${routine.image}+${hex(pcOf(site) - routine.base)}`;
    if (routine.clauses) {
      yield `clause ${routine.clauses[index]}, mask depth ${routine.maskDepths[index]}`;
    }
  }

  *counts({ routine, index }) {
    const [count, taken] = [routine.counts[index], routine.taken[index]];
    yield span("", count ? `ran ${plural(count, "time")}` : "never ran");
    if (!count) return;
    if (taken !== undefined)
      yield span("", `taken ${number(taken)}, not taken ${number(count - taken)}`);
    if (routine.pressure)
      yield span("", `up to ${plural(routine.pressure[index], "live register")}`);
    for (const [register, dead, of] of routine.dead[index] ?? []) {
      yield span("dead", element("b", "", register), ` dead in ${number(dead)} of ${number(of)}`);
    }
  }

  *values(site) {
    const { routine, index } = site;
    for (const { register, reads, writes } of routine.lanes ?? []) {
      const name = () => element("b", "", register);
      const own = reads.filter(([at]) => at === index);
      const writers = own.map(([, at, n]) => [routine.pc + at, n]);
      const source = own[0]?.[3] ? " merges into the value from" : " from";
      if (writers.length) yield span("", name(), source, ...this.links(writers));
      const lifetime = writes.find(([at]) => at === index)?.[1];
      if (!lifetime) continue;
      const [readers, merges] = [false, true].map((merged) =>
        this.links(this.run.readersOf(site, register, merged)),
      );
      if (merges.length) yield span("", name(), " is partly overwritten at", ...merges);
      if (readers.length) {
        const life = ` lives up to ${plural(lifetime, "instruction")}, read at`;
        yield span("", name(), life, ...readers);
      }
    }
  }

  /** For [pc, count] pairs, the most common first. */
  links(pairs) {
    const common = pairs.sort((a, b) => b[1] - a[1]).slice(0, MOST_LINKS);
    const links = common.flatMap(([pc, count]) => [
      " ",
      Object.assign(link(this.run.href("pc", hex(pc)), hex(pc)), { title: plural(count, "time") }),
    ]);
    const more = pairs.length - common.length;
    return more ? [...links, ` and ${number(more)} more`] : links;
  }
}
