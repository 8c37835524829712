// Buttons are added here, since they do nothing where there is no script.
for (const command of document.querySelectorAll(".command")) {
  const row = Object.assign(document.createElement("div"), { className: "copyable" });
  command.replaceWith(row);
  row.append(command);
  const button = add(row, "button", { textContent: "Copy", ariaLabel: `Copy ${command.textContent}` });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  button.addEventListener("click", () => {
    getSelection().selectAllChildren(command);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";  // The clipboard API asks for a permission.
  });
}

if (document.querySelector("details")) {
  const button = Object.assign(document.createElement("button"), { id: "unfold", textContent: "Unfold all" });
  document.querySelector(".byline").append(button);
  button.addEventListener("click", () => {
    const unfolds = button.textContent === "Unfold all";
    for (const each of document.querySelectorAll("details")) each.open = unfolds;
    button.textContent = unfolds ? "Fold all" : "Unfold all";
  });
}

// A table that has to scroll can then be scrolled by keyboard. Unfolding it, or turning a phone, may change that.
const scrolling = new ResizeObserver((changes) => {
  for (const { target } of changes) target.tabIndex = target.scrollWidth > target.clientWidth ? 0 : -1;
});
for (const each of document.querySelectorAll(".wide")) scrolling.observe(each);
