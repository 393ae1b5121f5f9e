// Keys press the forms' own buttons, so the page also works without this file.
const cards = [...document.querySelectorAll("article")];
let current = 0;

function choose(index) {
  cards[current]?.classList.remove("current");
  current = Math.max(0, Math.min(index, cards.length - 1));
  cards[current]?.classList.add("current");
  return cards[current];
}

function show(index) {
  choose(index)?.scrollIntoView({ block: "nearest" });
}

show(Number(new URLSearchParams(location.search).get("at")) || 0);
cards.forEach((card, index) => card.addEventListener("pointerdown", () => choose(index)));
cards.forEach((card, index) => card.addEventListener("focusin", () => choose(index)));
for (const filter of document.querySelectorAll("select")) {
  filter.addEventListener("change", () => filter.form.submit());
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "j") return show(current + 1);
  if (event.key === "k") return show(current - 1);
  if (event.repeat) return; // A held key must not decide items that nobody has read.
  const keyed = document.querySelectorAll(".notice [data-key], .current [data-key]");
  const control = [...keyed].find((one) => one.dataset.key === event.key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});
