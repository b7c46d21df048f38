const all = (selector, within = document) => [...within.querySelectorAll(selector)];
for (const here of all(".here")) here.textContent = new URL(".", location.origin + location.pathname);

for (const command of navigator.clipboard ? all("pre") : []) {
  const button = Object.assign(document.createElement("button"), {textContent: "Copy"});
  button.onclick = () => navigator.clipboard.writeText(command.textContent).then(() => button.textContent = "Copied");
  command.after(button);
}

const filter = document.querySelector("input");
filter.hidden = false;
filter.oninput = () => {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const section of all("section")) {
    const rows = all("tr", section).slice(1);
    for (const row of rows) {
      const text = [section.firstElementChild, ...row.cells].slice(0, -1).map(it => it.textContent).join(" ");
      row.hidden = !words.every(word => text.toLowerCase().includes(word));
    }
    section.hidden = rows.every(row => row.hidden);
  }
};
