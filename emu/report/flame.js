// The flame graph, with callers on top. A click zooms in on a call, or back out to a caller.

const NARROWEST_FRAME = 0.001;
const NARROWEST_LABEL = 0.02;

class FlameGraph {
  constructor(run) {
    Object.assign(this, { run, box: $("flame") });
    this.root = { name: "all", inclusive: 0, children: [], depth: 0 };
    const nodes = [];
    for (const entry of run.flame) {
      const caller = nodes[entry.parent] ?? this.root;
      nodes.push({ ...entry, caller, children: [], depth: caller.depth + 1 });
      caller.children.push(nodes.at(-1));
      if (caller === this.root) caller.inclusive += entry.inclusive;
    }
    $("flame-reset").onclick = () => this.zoom(this.root);
    this.box.onkeydown = ({ key }) => {
      if (key === "Escape") this.zoom(this.root).focus();
    };
    this.zoom(this.root);
  }

  /** Gives the frame of `focus`. */
  zoom(focus) {
    const frames = [];
    for (let node = focus.caller; node; node = node.caller) {
      frames.unshift(this.frame(node, 0, 1, "caller"));
    }
    const callers = frames.length;
    const pending = [[focus, 0]];
    let deepest = focus.depth;
    while (pending.length) {
      const [node, start] = pending.pop();
      const width = node.inclusive / focus.inclusive;
      if (node !== focus && !(width >= NARROWEST_FRAME)) continue;
      frames.push(this.frame(node, start, width, node.caller ? tint(node) : "caller"));
      deepest = Math.max(deepest, node.depth);
      let x = start;
      const children = node.children.map((child) => {
        x += child.inclusive / focus.inclusive;
        return [child, x - child.inclusive / focus.inclusive];
      });
      pending.push(...children.reverse());
    }
    this.box.style.setProperty("--depth", deepest + 1);
    this.box.replaceChildren(...frames);
    $("flame-reset").disabled = focus === this.root;
    this.describe(focus);
    return frames[callers];
  }

  frame(node, start, width, className) {
    const frame = element("button", `frame ${className}`, node.name);
    frame.classList.toggle("narrow", width < NARROWEST_LABEL);
    frame.style.left = `${100 * start}%`;
    frame.style.width = `${100 * width}%`;
    frame.style.setProperty("--depth", node.depth);
    frame.title = `${node.name}: ${this.facts(node)}`;
    frame.onclick = () => this.zoom(node).focus({ preventScroll: true });
    return frame;
  }

  facts({ inclusive, self, calls }) {
    const share = ((100 * inclusive) / (this.root.inclusive || 1)).toFixed(1);
    const own = calls === undefined ? "" : `, ${number(self)} its own, in ${plural(calls, "call")}`;
    return `${plural(inclusive, "instruction")} (${share}%)${own}`;
  }

  describe(node) {
    if (node === this.root) {
      const key = this.run.flame.some(({ inLibrary }) => inLibrary) ? " · libraries are blue" : "";
      $("flame-facts").replaceChildren(`width is instructions${key} · click a call to zoom in`);
      return;
    }
    const name = link(this.run.href("pc", hex(node.pc)), node.name);
    $("flame-facts").replaceChildren(name, `: ${this.facts(node)}`);
  }
}

/** Warm for the program and cool for libraries. The shade only tells neighbours apart. */
function tint({ name, inLibrary }) {
  const hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 1009, 0);
  return `${inLibrary ? "library" : "program"} shade-${hash % 3}`;
}
