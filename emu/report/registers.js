// Register lifetimes under the pressure curve. Instruction n spans x = n to n + 1.

const CURVE_HEIGHT = 110;
const LANE_HEIGHT = { least: 18, most: 30 };
const AXIS_HEIGHT = 22;
const INSTRUCTION_WIDTH = { least: 3, most: 48 };
const PIXELS_A_LABEL = 120;

class RegisterView {
  constructor(run, go) {
    Object.assign(this, { run, go, pane: $("registers") });
    onZoom($("registers-card"), (factor) => {
      if (!this.chart) return;
      keepingCentre(this.pane, () => this.resize(factor ? this.unit * factor : 0));
    });
  }

  show(routine) {
    this.routine = routine;
    this.chart = null;
    const { lanes, pressure, offsets } = routine;
    const peak = greatest(pressure ?? []);
    $("register-facts").textContent = lanes ? `up to ${peak} live, in address order` : "";
    if (!lanes) {
      const why = routine.most ? "Left out by --quick." : "This routine never ran.";
      this.pane.replaceChildren(element("p", "empty", why));
      return;
    }
    const room = (this.pane.clientHeight - CURVE_HEIGHT - AXIS_HEIGHT - 24) / (lanes.length || 1);
    this.laneHeight = clamp(Math.floor(room), LANE_HEIGHT.least, LANE_HEIGHT.most);
    const height = CURVE_HEIGHT + lanes.length * this.laneHeight;
    const viewBox = `0 0 ${offsets.length} ${height}`;
    this.chart = shape("svg", { viewBox, height, preserveAspectRatio: "none" });
    this.cursor = shape("rect", { class: "cursor", width: 0, height });
    this.chart.append(this.idle(height), this.curve(peak), ...lanes.flatMap(this.lane, this));
    this.chart.append(this.cursor);
    this.chart.onclick = ({ clientX }) => {
      const x = Math.floor((clientX - this.chart.getBoundingClientRect().left) / this.unit);
      const index = clamp(x, 0, offsets.length - 1);
      this.go(this.run.href("pc", hex(pcOf({ routine, index }))));
    };
    this.labels = element("div", "labels", span("peak", `${peak} live`, span("", "0")));
    this.labels.append(...lanes.map(({ register }) => span("", register)));
    this.labels.style.setProperty("--curve", `${CURVE_HEIGHT}px`);
    this.labels.style.setProperty("--lane", `${this.laneHeight}px`);
    this.axis = element("div", "addresses");
    this.pane.replaceChildren(this.labels, element("div", "", this.chart, this.axis));
    this.resize(INSTRUCTION_WIDTH.least);
    this.pane.scrollTo(0, 0);
  }

  idle(height) {
    const d = this.routine.counts.map((count, n) => (count ? "" : `M${n} 0h1v${height}h-1z`));
    return shape("path", { class: "idle", d: d.join("") });
  }

  /** Each step is the pressure just before an instruction, so it ends at that one's middle. */
  curve(peak) {
    const floor = CURVE_HEIGHT - 10;
    const y = (live) => (floor - ((floor - 10) * live) / (peak || 1)).toFixed(1);
    const steps = this.routine.pressure.map((live) => `V${y(live)}h1`).join("");
    return shape("path", { class: "pressure", d: `M-0.5 ${floor}${steps}V${floor}` });
  }

  /** A value is live from the middle of its write to the middle of its last read. */
  lane({ register, live, writes, reads }, place) {
    const y = CURVE_HEIGHT + (place + 0.5) * this.laneHeight;
    const isDead = ([n]) => this.routine.dead[n]?.some(([name]) => name === register);
    const tick = ([n]) => `M${n + 0.5} ${y - 7}v14`;
    const paths = {
      rail: [`M0 ${y}H${this.routine.offsets.length}`],
      live: live.map(([from, to]) => `M${from - 0.5} ${y - 5}H${to - 0.5}v10H${from - 0.5}z`),
      write: writes.filter((write) => !isDead(write)).map(tick),
      "write dead": writes.filter(isDead).map(tick),
      read: reads.filter(([, , , merged]) => !merged).map(([n]) => `M${n + 0.5} ${y}v0.01`),
    };
    return Object.entries(paths).map(([name, d]) => shape("path", { class: name, d: d.join("") }));
  }

  /** Make an instruction `unit` pixels wide, or as wide as fills the pane. */
  resize(unit) {
    const { routine } = this;
    const length = routine.offsets.length;
    const fitting = (this.pane.clientWidth - this.labels.offsetWidth - 16) / length;
    this.unit = Math.max(Math.min(unit, INSTRUCTION_WIDTH.most), fitting);
    this.chart.setAttribute("width", this.unit * length);
    this.axis.replaceChildren();
    const step = Math.ceil(PIXELS_A_LABEL / this.unit);
    for (let index = 0; index + 0.7 * step <= length; index += step) {
      const label = span("", pcOf({ routine, index }).toString(16));
      label.style.width = `${Math.min(step, length - index) * this.unit}px`;
      this.axis.append(label);
    }
  }

  select({ index }) {
    if (!this.chart) return;
    this.cursor.setAttribute("x", index);
    this.cursor.setAttribute("width", 1);
    const x = index * this.unit - this.pane.scrollLeft;
    const room = this.pane.clientWidth - this.labels.offsetWidth;
    if (x < 0 || x > room - this.unit) this.pane.scrollLeft += x - room / 2;
  }
}
