// Keys press the forms' own buttons, so the page also works without this file.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const query = new URLSearchParams(location.search);
const page = document.querySelector("main").dataset;
const DOUBLE_CLICK_MS = 600;
let current = -1;

function choose(index) {
  const cards = all("article");
  cards[current]?.classList.remove("current");
  current = Math.max(0, Math.min(index, cards.length - 1));
  cards[current]?.classList.add("current");
  return cards[current];
}

function show(index) {
  choose(index)?.scrollIntoView({ block: "nearest" });
}

function start() {
  const isReopened = (card) => all("[name=item]", card).some((one) => one.value === page.reopened);
  const reopened = all("article").findIndex(isReopened);
  // After an undo, a second `u` must not find another decision under it.
  if (reopened >= 0) show(reopened);
  else if (!("undone" in page)) show(Number(query.get("at")) || 0);
  const rows = all("details[data-item]").find((one) => one.dataset.item === query.get("rows"));
  if (rows) {
    rows.open = true;
    rows.querySelector(".row:not(.answered) [name=value]")?.focus();
  }
  // Reloading a refusal must not send the answer again.
  if (page.view && location.pathname !== "/") history.replaceState(null, "", page.view);
  // The second half of a double click would land on the next item, which nobody has read.
  const wait = Number(sessionStorage.clickedAt) + DOUBLE_CLICK_MS - Date.now();
  if (wait > 0) {
    document.body.classList.add("settling");
    setTimeout(() => document.body.classList.remove("settling"), wait);
  }
}

async function searchList(box) {
  const url = `/?${new URLSearchParams(new FormData(box.form))}`;
  const typed = box.value;
  const found = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
  if (box.value !== typed) return;
  if (!found.querySelector("#list")) return location.assign(url);
  document.querySelector("#list").replaceWith(found.querySelector("#list"));
  history.replaceState(null, "", url);
  choose(0);
}

async function searchValues(box) {
  const typed = box.value;
  const item = box.dataset.item || document.querySelector("[form=many]:checked")?.value;
  const { column, row } = box.form.elements;
  const asked = new URLSearchParams({ item, column: column?.value ?? "", row: row?.value ?? "", q: typed });
  const values = typed.trim() ? await (await fetch(`/values?${asked}`)).json() : [];
  if (box.value !== typed) return;
  const buttons = values.map((value) => {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: value });
    button.addEventListener("click", () => {
      box.value = value;
      box.nextElementSibling.replaceChildren();
      box.form.querySelector("button[value=correct]").click();
    });
    return button;
  });
  box.nextElementSibling.replaceChildren(...buttons);
}

function moveAmongValues(event) {
  const stops = all("input, button", event.target.closest(".search"));
  stops[stops.indexOf(event.target) + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
  event.preventDefault();
}

for (const name of ["pointerdown", "focusin"]) {
  document.addEventListener(name, (event) => {
    const card = event.target.closest("article");
    if (card) choose(all("article").indexOf(card));
  });
}
document.addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button")) sessionStorage.clickedAt = Date.now();
});
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") document.body.classList.add("settling");
});
addEventListener("pageshow", (event) => event.persisted && location.reload());
document.addEventListener("change", (event) => {
  if (event.target.matches(".filters select")) event.target.form.submit();
});
document.addEventListener("input", (event) => {
  if (event.target.name === "q") searchList(event.target);
  if (event.target.name === "value") searchValues(event.target);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (/Arrow(Up|Down)/.test(event.key) && event.target.closest(".search")) return moveAmongValues(event);
  if (event.target.matches("input:not([type=checkbox]), select, .found button")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "j") return show(current + 1);
  if (event.key === "k") return show(current - 1);
  if (event.repeat) return; // A held key must not decide items that nobody has read.
  if (event.key === "S") return all("[form=many]").forEach((box) => (box.checked = true));
  // While items are selected, the keys that answer are for all of them.
  const isForMany = document.querySelector("[form=many]:checked") && event.key !== "s";
  const keyed = all(`[role=status] [data-key], ${isForMany ? "#many" : ".current"} [data-key]`);
  const control = event.key === "/" ? all("[name=q]")[0] : keyed.find((one) => one.dataset.key === event.key);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input:not([type=checkbox])")) control.focus();
  else control.click();
  if (control.matches("summary")) control.parentElement.querySelector("[name=value]")?.focus();
});

start();
