// The list of saved searches.

import { call, get, pictureUrl } from "./api.js";
import { canTeach, teach } from "./concepts.js";
import { $, ask, count, failure, fill, h, iconButton, notice, placeholders, sentence } from "./dom.js";
import { catchUp, leave, lossOf, open, rename } from "./saving.js";
import { isTaught } from "./state.js";
import { queryOf } from "./subject.js";

export async function showSaved() {
  const content = h(".content", {}, placeholders(4));
  fill($("saved"), h(".toolbar", {}, h("h2", {}, "Saved searches")), content);
  try {
    await catchUp();
    const searches = await get("saved");
    fill(content, searches.length ? h(".grid", {}, searches.map(tile))
      : notice("saved", "No saved searches yet", "Save a search to keep its pictures and your marks for another day.", h("a.button", { href: "#search" }, "Go to the search")));
  } catch (error) {
    fill(content, failure("The saved searches can't be listed", error, showSaved));
  }
}

function tile(saved) {
  const { examples, concepts, text, others } = queryOf(saved);
  const [first] = examples;
  const losses = [lossOf(saved.id), ...concepts.filter((name) => !isTaught(name)).map((name) => `the concept ${name} has been deleted`)];
  const onclick = () => leave(async () => (await open(saved.id), (location.hash = "search")));
  const day = new Date(1000 * saved.changed).toLocaleDateString(undefined, { dateStyle: "medium" });
  return h("article.tile", {},
    h("button.stage", { onclick, "aria-label": `Open ${saved.name}` },
      first ? h("img.cover", { loading: "lazy", src: pictureUrl(first.picture, 512), alt: "" }) : h("q", {}, [concepts, text, Object.values(others)].flat(2).join(" ") || "Nothing left to search with"),
      first && h("span.badge", {}, count(examples.length, "picture"))),
    h(".caption", {}, h("b.name", { title: saved.name }, saved.name),
      iconButton("rename", `Rename ${saved.name}`, async () => (await rename(saved)) && showSaved()),
      iconButton("bin", `Delete ${saved.name}`, () => remove(saved))),
    h("p.quiet", {}, `${saved.right.length} right, ${saved.wrong.length} wrong · ${day}`),
    losses.filter(Boolean).map((loss) => h("p.loss", {}, sentence(loss))),
    canTeach() && saved.right.length > 0 && h("button.plain", { onclick: () => teach(saved.name, { saved: saved.id }) }, "Teach a concept"));
}

async function remove(saved) {
  const text = h("p", {}, h("b", {}, saved.name), " and its marks will be gone for good.");
  if (!(await ask("Delete this search?", text, { delete: "Delete" }, true))) return;
  await call("DELETE", `saved/${saved.id}`);
  await showSaved();
}
