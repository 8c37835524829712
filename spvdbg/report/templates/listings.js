// Pointing at an id lights up its uses and shows its definition. A click, or Enter, keeps it lit.
// Pointing at a line lights up the same code in the other languages.
const bar = document.getElementById("definition");
const LINE = ".listing pre > *";
let kept = null;

function unmark(name) {
  for (const each of document.querySelectorAll(`.${name}`)) each.classList.remove(name);
}

// A fold that hides the element is marked too.
function mark(element, name) {
  element.classList.add(name);
  element.closest(".listing details")?.querySelector("summary").classList.add(name);
}

// Each shader has ids of its own.
function sameIds(id) {
  const shader = id.closest("[data-shader]").dataset.shader;
  const everywhere = document.querySelectorAll(`[data-shader="${shader}"] var`);
  return [...everywhere].filter((each) => each.textContent === id.textContent);
}

function light(id) {
  unmark("lit");
  const same = id ? sameIds(id) : [];
  for (const each of same) mark(each, "lit");
  const text = (line) => line.textContent.slice(2).trim();
  const defining = same.map((each) => each.closest(LINE)).filter((line) => line && text(line).startsWith(`${id.textContent} =`));
  // In a diff, a "+" line means the new definition, and any other the old one.
  const line = defining.find((each) => each.matches("ins") === Boolean(id.closest("ins"))) ?? defining[0];
  bar.textContent = line ? text(line) : "";
  bar.hidden = !bar.textContent;
}

function keep(id) {
  kept = id === kept ? null : id;
  light(id ?? kept);
}

function link(line) {
  unmark("linked");
  if (!line?.closest("#culprit")) return;
  const selectors = line.matches("mark, ins") ? ["mark", "ins"] : [];
  if (line.dataset.link) selectors.push(`[data-link="${line.dataset.link}"]`);
  for (const each of selectors.length ? document.querySelectorAll(`#culprit :is(${selectors})`) : []) mark(each, "linked");
}

document.addEventListener("mouseover", (event) => {
  const id = event.target.closest("var");
  if (id || event.relatedTarget?.closest("var")) light(id ?? kept);
  link(event.target.closest(LINE));
});

document.addEventListener("click", (event) => {
  if (!event.target.closest("summary, button")) keep(event.target.closest("var"));
});

document.addEventListener("focusin", (event) => {
  if (event.target.matches("var")) light(event.target);
  link(event.target.closest(LINE));
});

// A listing is one stop for Tab. Within it, the arrows go from line to line and from id to id.
for (const listing of document.querySelectorAll(".listing")) {
  listing.tabIndex = 0;
  listing.role = "group";
  listing.ariaLabel = "Listing. The arrow keys move between its lines and ids.";
}

document.addEventListener("keydown", (event) => {
  const at = event.target;
  if (event.key === "Escape") keep(null);
  if (["Enter", " "].includes(event.key) && at.matches("var")) {
    event.preventDefault();
    keep(at);
  }
  const listing = at.closest(".listing");
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  if (!listing || down === undefined) return;
  const line = at.closest(LINE);
  const stops = [...(right && line ? line.querySelectorAll("var") : listing.querySelectorAll(LINE))];
  const open = stops.filter((each) => !each.closest("details:not([open])"));
  const next = right && !line ? null : open[open.indexOf(right ? at : line) + (line ? down + right : 1)];
  event.preventDefault();
  if (!next) return listing.scrollBy(right * 80, 0);
  next.tabIndex = -1;
  next.focus();
});
