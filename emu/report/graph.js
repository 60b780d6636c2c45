// The control-flow graph, which arrives drawn: an outline, and for small routines one with code.

const LEAST_READABLE_SCALE = 0.8;

/** Turn a template's deflated text into the <svg> elements that it spells. */
async function unpack(template) {
  const bytes = Uint8Array.from(atob(template.content.textContent), (c) => c.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const markup = `<graphs>${await new Response(stream).text()}</graphs>`;
  const graphs = new DOMParser().parseFromString(markup, "application/xml").documentElement;
  template.content.replaceChildren(...graphs.children);
  template.removeAttribute("data-packed");
}

class GraphView {
  constructor(run, go) {
    Object.assign(this, { run, pane: $("graph") });
    let dragged = 0;
    this.pane.onpointerdown = () => (dragged = 0);
    this.pane.onpointermove = ({ buttons, pointerType, movementX, movementY }) => {
      if (buttons !== 1 || pointerType !== "mouse") return;
      dragged += Math.abs(movementX) + Math.abs(movementY);
      this.pane.scrollBy(-movementX, -movementY);
    };
    this.pane.onclick = ({ target }) => {
      const block = target.closest(".block");
      if (block && dragged < 5) go(this.hrefOf(block));
    };
    onKeys(this.pane, (by) => {
      const blocks = [...this.pane.querySelectorAll(".block")];
      const at = blocks.indexOf(document.activeElement);
      const block = blocks[at < 0 ? 0 : at + by];
      if (!block) return;
      go(this.hrefOf(block), { replace: by !== 0 });
      (by === 0 && at >= 0 ? $("disassembly") : block).focus({ preventScroll: by !== 0 });
    });
    $("graph-code").onchange = () => this.draw();
    onZoom($("graph-card"), (factor) => {
      if (!this.svg) return;
      keepingCentre(this.pane, () => this.resize(factor ? this.scale * factor : this.fitting()));
    });
  }

  /** A block's caption is its last line, so it leads to where that line starts in it. */
  hrefOf(block) {
    const { routine, index } = this.run.siteAt(Number(block.dataset.pc));
    const lineAt = (at) => lineOf({ routine, index: at });
    const last = (routine.blocks.find((start) => start > index) ?? routine.offsets.length) - 1;
    let first = last;
    while (first > index && lineAt(first - 1) === lineAt(last)) first--;
    return this.run.href("pc", hex(pcOf({ routine, index: first })));
  }

  /** Tab stops at one block, and the arrow keys reach the rest. */
  offer(chosen) {
    for (const block of this.pane.querySelectorAll(".block[tabindex='0']")) block.tabIndex = -1;
    chosen.tabIndex = 0;
  }

  async show(routine) {
    const template = (this.template = $(`graph-${routine.pc}`));
    this.svg = this.selected = null;
    this.pane.replaceChildren();
    if (template?.hasAttribute("data-packed")) await unpack(template);
    if (template !== this.template) return; // another routine was opened meanwhile
    const hasCode = this.template?.content.childElementCount === 2;
    $("graph-option").hidden = !hasCode;
    $("graph-code").checked = hasCode && $("code").classList.contains("no-source");
    $("graph-facts").textContent = this.template ? this.facts() : "";
    if (this.template) this.draw();
    else
      this.pane.replaceChildren(
        element("p", "empty", "Too large for this report; emu cfg --trace draws it."),
      );
  }

  facts() {
    const { blocks, hiddenBlocks, loops } = this.template.dataset;
    const hidden = +hiddenBlocks ? ` (${number(hiddenBlocks)} never ran and are hidden)` : "";
    return `${plural(+blocks, "block")}${hidden}, ${plural(+loops, "loop")}`;
  }

  draw() {
    this.svg = this.template.content.children[+$("graph-code").checked].cloneNode(true);
    for (const block of this.svg.querySelectorAll(".block")) block.tabIndex = -1;
    this.pane.replaceChildren(this.svg);
    this.offer(this.svg.querySelector(".block"));
    this.resize(Math.max(this.fitting(), LEAST_READABLE_SCALE));
    const entry = this.svg.querySelector(".block").getBoundingClientRect();
    const middle = entry.left + entry.width / 2 - this.pane.getBoundingClientRect().left;
    this.pane.scrollTo(this.pane.scrollLeft + middle - this.pane.clientWidth / 2, 0);
    if (this.selected) this.select(this.selected);
  }

  /** The scale at which it is no wider than its pane. */
  fitting() {
    return Math.min((this.pane.clientWidth - 16) / this.svg.viewBox.baseVal.width, 1);
  }

  resize(scale) {
    const { width, height } = this.svg.viewBox.baseVal;
    this.scale = clamp(scale, 0.01, 3);
    this.svg.setAttribute("width", width * this.scale);
    this.svg.setAttribute("height", height * this.scale);
  }

  select(site) {
    const { routine } = (this.selected = site);
    const index = routine.blocks.findLast((start) => start <= site.index);
    const block = this.pane.querySelector(`.block[data-pc="${pcOf({ routine, index })}"]`);
    mark(this.pane, "selected", [block]);
    if (!block) return;
    this.offer(block);
    bringIntoPane(this.pane, block);
  }
}
