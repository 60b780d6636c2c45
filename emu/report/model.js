// Looking things up in a run's data. A site is an instruction: {routine, index}.

const pcOf = ({ routine, index }) => routine.pc + routine.offsets[index];
const lineOf = ({ routine, index }) => routine.lines?.[index]?.join(":");

function isOneWay({ routine, index }) {
  const [taken, count] = [routine.taken[index], routine.counts[index]];
  return count > 0 && (taken === 0 || taken === count);
}

class Run {
  constructor(position, data, files) {
    Object.assign(this, data, { position, files });
    this.sitesByLine = new Map(); // by "file number:line number"
    for (const routine of this.routines) {
      routine.most = greatest(routine.counts);
      routine.lines?.forEach((line, index) => {
        if (!line) return;
        const key = line.join(":");
        if (!this.sitesByLine.has(key)) this.sitesByLine.set(key, []);
        this.sitesByLine.get(key).push({ routine, index });
      });
    }
  }

  /** The instruction that holds `pc`, if it is listed. */
  siteAt(pc) {
    const routine = this.routines.find((each) => each.pc <= pc && pc < each.pc + each.size);
    const index = routine?.offsets.findLastIndex((offset) => routine.pc + offset <= pc);
    return index >= 0 ? { routine, index } : null;
  }

  /** A line's first instruction, in `routine` if that has one. */
  siteOfLine(key, routine) {
    const sites = this.sitesByLine.get(key) ?? [];
    return sites.find((site) => site.routine === routine) ?? sites[0] ?? null;
  }

  /** An IFUNC's name leads to the implementation that ran. */
  routineNamed(name) {
    const all = this.routines.filter((each) => each.name === name || each.aliases?.includes(name));
    const named = all.find(({ choices }) => choices) ?? all[0];
    return this.routines.find(({ pc, most }) => most && named?.choices?.includes(pc)) ?? named;
  }

  /** The instructions that ran on a line. */
  costOfLine(key) {
    return sum((this.sitesByLine.get(key) ?? []).map(({ routine, index }) => routine.counts[index]));
  }

  /** What an anchor's `pc`, `line` or `routine` names; undefined if it has none of them. */
  siteNamed(anchor, shown) {
    if (anchor.has("pc")) {
      return this.siteAt(Number(`0x${anchor.get("pc").trim().replace(/^0x/i, "")}`));
    }
    if (anchor.has("routine")) {
      const routine = this.routineNamed(anchor.get("routine"));
      return routine ? { routine, index: 0 } : null;
    }
    if (!anchor.has("line")) return undefined;
    const [, path, line] = anchor.get("line").match(/^(.*):(\d+)$/) ?? [];
    const exact = this.files.findIndex(({ name }) => name === path);
    const file = exact >= 0 ? exact : this.files.findIndex(({ name }) => name.endsWith(`/${path}`));
    return this.siteOfLine(`${file}:${line}`, shown);
  }

  href(name, value) {
    const run = this.position ? `run=${this.position}&` : "";
    return `#${run}${name}=${encodeURIComponent(value).replace(/%2F|%3A/g, decodeURIComponent)}`;
  }

  hrefOfLine(key) {
    const [file, line] = key.split(":");
    return this.href("line", `${this.files[file].name}:${line}`);
  }

  /** The instructions that read what `site` wrote, or with `merges` wrote over a part of it. */
  readersOf(site, register, merges) {
    const pc = pcOf(site);
    return this.routines.flatMap((routine) => {
      const reads = routine.lanes?.find((lane) => lane.register === register)?.reads ?? [];
      return reads
        .filter(([, writer, , merged]) => routine.pc + writer === pc && !!merged === merges)
        .map(([index, , count]) => [pcOf({ routine, index }), count]);
    });
  }
}
