// Pointing at an id lights up its uses and shows its definition. A click keeps it lit.
const bar = document.getElementById("definition");
let kept = null;

// Each shader has ids of its own.
function sameIds(id) {
  const shader = id.closest("[data-shader]").dataset.shader;
  const everywhere = document.querySelectorAll(`[data-shader="${shader}"] var`);
  return [...everywhere].filter((each) => each.textContent === id.textContent);
}

function light(id) {
  for (const each of document.querySelectorAll(".lit")) each.classList.remove("lit");
  const lines = (id ? sameIds(id) : []).map((each) => {
    each.classList.add("lit");
    each.closest("details")?.querySelector("summary").classList.add("lit");
    return each.parentElement.textContent.slice(2).trim();
  });
  bar.textContent = lines.find((line) => line.startsWith(`${id.textContent} =`)) ?? "";
  bar.hidden = !bar.textContent;
}

document.addEventListener("mouseover", (event) => {
  const id = event.target.closest("var");
  if (id || event.relatedTarget?.closest("var")) light(id ?? kept);
});

document.addEventListener("click", (event) => {
  if (event.target.closest("summary")) return;
  const id = event.target.closest("var");
  kept = id === kept ? null : id;
  light(id ?? kept);
});
