// Read-outs for the heat maps and the timeline, which follow the pointer or the arrow keys.
const ARRAYS = {
  f4: Float32Array, f8: Float64Array, i4: Int32Array, u4: Uint32Array, i8: BigInt64Array, u8: BigUint64Array, u1: Uint8Array,
};
const [RIGHT, NEVER_WRITTEN] = [0, 5];

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function decoded(text, type) {
  return new ARRAYS[type](Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer);
}

// The fewest digits that name a float32.
function spelled(value, type) {
  for (let digits = 1; type === "f4" && digits < 10; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

const clamped = (value, count) => Math.min(Math.max(value, 0), count - 1);

function shares(event, element) {
  const box = element.getBoundingClientRect();
  return [(event.clientY - box.top) / box.height, (event.clientX - box.left) / box.width];
}

// A finger has no hover, so a tap must count as well as a move.
function followPointer(element, show) {
  for (const kind of ["pointerdown", "pointermove"]) element.addEventListener(kind, (event) => show(shares(event, element)));
}

for (const map of document.querySelectorAll(".map")) {
  const data = JSON.parse(map.dataset.elements);
  const [got, expected] = [data.got, data.expected].map((each) => decoded(each, data.type));
  const [grades, places] = [decoded(data.grades, "u1"), data.at && decoded(data.at, "f8")];
  const counts = data.grid.map((length, axis) => Math.ceil(length / data.block[axis]));
  const picture = map.querySelector(".picture");
  const cursor = add(picture, "span", { className: "cursor", hidden: true });
  const output = add(map.parentElement, "output", { className: "hint", textContent: "To read an element, point at the picture, tap it, or use the arrow keys on it." });
  let cell = data.first.map((each, axis) => Math.floor(each / data.block[axis]));

  function show(wanted) {
    cell = wanted.map((each, axis) => clamped(each, counts[axis]));
    const slot = cell[0] * counts[1] + cell[1];
    let flat = places ? places[slot] : Math.min(slot, data.size - 1);
    const index = [...data.shape].reverse().map((length) => {
      const part = flat % length;
      flat = Math.floor(flat / length);
      return part;
    }).reverse();
    const value = grades[slot] === NEVER_WRITTEN ? "never written" : spelled(got[slot], data.type);
    const block = data.block.join(" × ");
    const right = places ? `. All ${block} here are right` : ", which counts as right";
    const remark = grades[slot] === RIGHT ? right : places ? `. It is the worst of the ${block} here` : "";
    output.textContent = `${map.dataset.buffer}[${index.join(", ")}] is ${value}, expected ${spelled(expected[slot], data.type)}${remark}.`;
    const [height, width] = data.block.map((each, axis) => (100 * each) / data.grid[axis]);
    cursor.style.cssText = `top: ${cell[0] * height}%; left: ${cell[1] * width}%; height: ${height}%; width: ${width}%`;
    cursor.hidden = false;
    output.className = "";
  }

  Object.assign(picture, { tabIndex: 0, role: "application", ariaLabel: `Elements of ${map.dataset.buffer}` });
  picture.addEventListener("focus", () => show(cell));
  followPointer(picture, (place) => show(place.map((share, axis) => Math.floor((share * data.grid[axis]) / data.block[axis]))));
  picture.addEventListener("keydown", (event) => {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    show(cell.map((each, axis) => each + move[axis] * (event.shiftKey ? 10 : 1)));
  });
}

for (const timeline of document.querySelectorAll(".timeline")) {
  const data = JSON.parse(timeline.dataset.launches);
  const [errors, largest] = [data.errors.split(";"), data.largest.split(";")];
  let sum = 0;
  const launches = data.steps.map((step) => (sum += step));
  const below = timeline.querySelector(".chart:last-of-type > :last-child");
  const slider = add(below, "input", { type: "range", max: launches.length - 1, ariaLabel: "Launch" });
  const output = add(below, "output", {});

  function show(at) {
    slider.value = at;
    const place = [`launch ${launches[at]}`, data.names[data.named[at]]];
    const facts = [data.results[data.resulted[at]], errors[at] && `error: ${errors[at]}`, largest[at] && `largest value: ${largest[at]}`];
    output.textContent = slider.ariaValueText = `${place.filter(Boolean).join(", ")}; ${facts.filter(Boolean).join("; ")}`;
  }

  slider.addEventListener("input", () => show(slider.valueAsNumber));
  for (const chart of timeline.querySelectorAll("svg")) {
    followPointer(chart, ([, across]) => show(clamped(Math.floor(across * launches.length), launches.length)));
  }
  show(Number(timeline.dataset.start));
}
