// Navigation. The address's fragment says what is shown: run, and view, routine, line or pc.

const DATA = JSON.parse($("data").textContent);

class Chapter {
  constructor(position) {
    const run = (this.run = new Run(position, DATA.runs[position], DATA.files));
    $("chapter").replaceChildren($(`run-${position}`).content.cloneNode(true));
    const parts = [...$("chapter").querySelectorAll("[data-title]")];
    this.parts = parts.map(({ id, dataset }) => [id, link("", dataset.title)]);
    $("contents").replaceChildren(...this.parts.map(([, anchor]) => anchor));
    if ($("run")) $("run").selectedIndex = position;
    if ($("histogram")) watchHistogram();
    if ($("profile")) {
      new FlameGraph(run);
      $("routine-filter").oninput = filterRoutines;
      fillLines(run);
    }
    if ($("code")) this.openCode();
  }

  openCode() {
    const { run } = this;
    this.inspector = new Inspector(run);
    this.views = [SourceView, DisassemblyView, GraphView, RegisterView].map((V) => new V(run, go));
    this.views.push(this.inspector);
    const hasLibraries = new Set(run.routines.map(({ image }) => image)).size > 1;
    for (const { name, image, most } of run.routines) {
      const remarks = [hasLibraries && image, !most && "never ran"].filter(Boolean);
      $("routine").add(new Option([name, ...remarks].join(" · ")));
    }
    $("routine").onchange = ({ target }) => {
      go(run.href("pc", hex(run.routines[target.selectedIndex].pc)));
    };
  }

  /** Show `site`, or with none the fault or the hottest routine. The contents' links keep it. */
  open(site) {
    const place = site ? `&pc=${hex(pcOf(site))}` : "";
    for (const [id, anchor] of this.parts) anchor.href = this.run.href("view", id) + place;
    if (!this.views) return;
    site ??= this.run.fault === null ? null : this.run.siteAt(this.run.fault);
    const routine = site?.routine ?? this.run.routines[0];
    if (routine !== this.routine || (this.site && !site)) {
      this.routine = routine;
      $("routine").selectedIndex = this.run.routines.indexOf(routine);
      for (const view of this.views) view.show(routine);
    }
    this.site = site;
    if (site) for (const view of this.views) view.select(site);
  }
}

let chapter;

/** With `reveal`, scroll the page to what the fragment names. */
function follow(reveal, byLink = false) {
  const anchor = new URLSearchParams(location.hash.slice(1));
  const asked = Number(anchor.get("run"));
  const position = asked in DATA.runs ? asked : 0;
  if (chapter?.run.position !== position) chapter = new Chapter(position);
  const site = chapter.run.siteNamed(anchor, chapter.routine);
  chapter.open(site);
  if (site === null) chapter.inspector?.say("That place is not among the code in this report.");
  const view = anchor.get("view") ?? (site === undefined ? null : "code");
  if (reveal) $(view)?.scrollIntoView();
  // The arrow keys step from wherever a link has led.
  const pane = anchor.has("line") && $("source")?.offsetParent ? $("source") : $("disassembly");
  if (site && view === "code" && (reveal || byLink)) pane.focus({ preventScroll: true });
}

function go(href, { replace = false, reveal = false, byLink = false } = {}) {
  if (href !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", href);
  follow(reveal, byLink);
}

function watchHistogram() {
  const choose = ({ target }) => {
    const [bar, caption] = [target.closest("[data-command]"), $("chosen-bar")];
    if (!bar) return;
    mark($("histogram"), "selected", [bar]);
    caption.hidden = false;
    caption.firstElementChild.textContent = bar.textContent.trim();
    caption.querySelector("code").textContent = bar.dataset.command;
  };
  for (const type of ["click", "keyup"]) $("histogram").addEventListener(type, choose);
}

/** A Linux program's lines have text only in the files that --source found. */
function fillLines({ files }) {
  for (const cell of document.querySelectorAll("#lines code:empty")) {
    const { file, line } = cell.dataset;
    cell.textContent = files.find(({ name }) => name === file)?.lines[line]?.trim() ?? "";
  }
}

function filterRoutines({ target }) {
  const wanted = target.value.trim().toLowerCase();
  for (const row of $("routines").tBodies[0].rows) {
    const [name, where] = row.cells;
    row.hidden = !`${name.textContent} ${where.textContent}`.toLowerCase().includes(wanted);
  }
  $("no-routine").hidden = $("routines").querySelector("tbody tr:not([hidden])") !== null;
}

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  } catch {
    getSelection().selectAllChildren(code); // the browser refused, so leave it to the keyboard
  }
}

document.addEventListener("click", (event) => {
  const { target } = event;
  const anchor = target.closest("a");
  if (target.matches(".copy")) copy(target);
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(anchor.getAttribute("href"), { reveal: !anchor.closest("#code"), byLink: true });
});
$("run")?.addEventListener("change", ({ target }) => go(`#run=${target.selectedIndex}`));
addEventListener("hashchange", () => follow(true));
follow(true);
