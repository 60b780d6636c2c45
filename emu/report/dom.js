// Building elements. Strings become text nodes, so a guest's text is never parsed as markup.

const $ = (id) => document.getElementById(id);
const number = (value) => NUMBERS.format(value);
const hex = (value) => `0x${value.toString(16)}`;
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const basename = (path) => path.slice(path.lastIndexOf("/") + 1);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const NUMBERS = new Intl.NumberFormat("en");
const HEAT_LEVELS = 5;
const ROWS_A_CHUNK = 100;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const span = (className, ...children) => element("span", className, ...children);

function link(href, ...children) {
  return Object.assign(element("a", "", ...children), { href });
}

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** On the scale that the control-flow graph uses. */
function heat(count, most) {
  if (!count) return 0;
  const level = ((HEAT_LEVELS - 1) * Math.log(count)) / Math.log(Math.max(most, 2));
  return Math.min(1 + Math.floor(level), HEAT_LEVELS);
}

/** In proportion, with the square root to keep the cheap ones apart. */
const heatOfCost = (cost, most) => Math.ceil(HEAT_LEVELS * Math.sqrt(cost / (most || 1)));

/** Rows go in chunks, which the browser lays out only when they are near the screen. */
function fillPane(pane, rows) {
  const chunks = [];
  for (let start = 0; start < rows.length; start += ROWS_A_CHUNK) {
    const chunk = element("div", "chunk", ...rows.slice(start, start + ROWS_A_CHUNK));
    chunk.style.setProperty("--rows", chunk.childElementCount);
    chunks.push(chunk);
  }
  pane.replaceChildren(...chunks);
  pane.scrollTo(0, 0);
}

/** Scroll a pane, and not the page, if `node` is out of sight. */
function bringIntoPane(pane, node) {
  const [outer, inner] = [pane, node].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.top + pane.clientHeight) {
    pane.scrollTop += inner.top - outer.top - Math.max((pane.clientHeight - inner.height) / 3, 8);
  }
  if (inner.right < outer.left + 80 || inner.left > outer.right - 40) {
    pane.scrollLeft += inner.left - outer.left - (pane.clientWidth - inner.width) / 2;
  }
}

/** Give a class to these nodes alone, within `root`. */
function mark(root, className, nodes) {
  for (const node of root.querySelectorAll(`.${className}`)) node.classList.remove(className);
  for (const node of nodes) node?.classList.add(className);
}

/** Call `resize` with a factor for the card's zoom buttons, or with null for Fit. */
function onZoom(card, resize) {
  for (const button of card.querySelectorAll("[data-zoom]")) {
    button.onclick = () => resize({ in: 1.5, out: 1 / 1.5, fit: null }[button.dataset.zoom]);
  }
}

/** Run `resize`, and keep the middle of the pane on the same spot. */
function keepingCentre(pane, resize) {
  const x = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
  const y = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
  resize();
  pane.scrollLeft = x * pane.scrollWidth - pane.clientWidth / 2;
  pane.scrollTop = y * pane.scrollHeight - pane.clientHeight / 2;
}
