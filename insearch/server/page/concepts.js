// The concepts that the index has been taught, and teaching one from marks.

import { call, get, send, url } from "./api.js";
import { $, ask, count, failure, fill, h, iconButton, nameField, notice, placeholders, toast } from "./dom.js";
import { leave } from "./saving.js";
import { refreshInfo, start, state } from "./state.js";

export const canTeach = () => Boolean(state.info.channels.semantic || (state.info.preset === "default" && state.info.channels.scene));

export async function showConcepts() {
  const content = h(".content", {}, placeholders(4));
  fill($("concepts"), h(".toolbar", {}, h("h2", {}, "Concepts")), content);
  try {
    await refreshInfo();
    fill(content, state.concepts.length ? h(".grid", {}, state.concepts.map(tile))
      : notice("frame", "No concepts yet", "Mark some hits of a search right and some wrong, then teach a concept from them. It finds that kind of thing, also in media that are added later.",
        h("a.button", { href: "#search" }, "Go to the search")));
  } catch (error) {
    fill(content, failure("The concepts can't be listed", error, showConcepts));
  }
}

function tile({ name, examples, counter_examples: others, confidence }) {
  const onclick = () => leave(() => (start({ query: { concepts: [name] } }, `Searched for ${name}`), (location.hash = "search")));
  return h("article.tile", {},
    h("button.stage", { onclick, "aria-label": `Find ${name}` }, h("b", {}, name), h("span.badge", {}, `confidence ${confidence.toFixed(2)}`)),
    h(".caption", {}, h("span.name.quiet", {}, `${examples} right, ${others} wrong`), iconButton("bin", `Delete ${name}`, () => remove(name))));
}

/** `labels` is `{saved}` with a saved search's id, or `{right, wrong}`. */
export async function teach(suggested, labels) {
  const [field, input] = nameField(suggested);
  const content = [field, h("p.quiet", {}, "Shots marked right are its examples, and those marked wrong its counter-examples.")];
  if (!(await ask("Teach a concept", content, { teach: "Teach" }))) return;
  const name = input.value.trim().normalize();
  await refreshInfo();
  const text = h("p", {}, h("b", {}, name), " has been taught already. Its labels will be replaced by these marks.");
  if (state.concepts.some((one) => one.name === name) && !(await ask("Replace this concept?", text, { replace: "Replace" }, true))) return;
  const { examples } = await call("POST", "concepts", { name, ...labels });
  await refreshInfo();
  toast(`learned ${name} from ${count(examples, "example")}`);
}

async function remove(name) {
  const users = await get("losses", { concept: name });
  const text = [
    h("p", {}, h("b", {}, name), " and its labels will be gone for good."),
    users.length > 0 && [
      h("p.warning", {}, `${count(users.length, "saved search uses", "saved searches use")} it, and will go without it:`),
      h("ul.scrolls", {}, users.map((search) => h("li", {}, search.name))),
    ],
  ];
  if (!(await ask("Delete this concept?", text, { delete: "Delete" }, true))) return;
  await send("DELETE", url("concepts", { name }));
  await showConcepts();
}
