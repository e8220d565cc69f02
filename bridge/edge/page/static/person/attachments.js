// The files of a draft. Each is uploaded when it is chosen, so that it survives a reload with the text.

import { upload } from "../core/api.js";
import { button, el, keyed, setAttribute, show } from "../core/dom.js";
import { fileLabel } from "../text/content.js";

/** `complain` shows a problem. */
export function attachments(draft, complain) {
  const list = el("ul.files");
  const picker = el("input", { type: "file", multiple: true, hidden: true, change: attachChosen });
  const uploading = new Set();
  const draw = keyed(list, (file) => file.id ?? file, chip);

  function update() {
    draw([...draft.files, ...uploading]);
    show(list, list.firstChild);
  }

  function chip(file) {
    if (!file.id) return { node: el("li.quiet", {}, "Uploading ", fileLabel(file)) };
    const remove = button("link", "×", () => detach(file));
    setAttribute(remove, "aria-label", `Remove ${file.name}`);
    return { node: el("li", {}, fileLabel(file), remove) };
  }

  function detach(file) {
    draft.change({ files: draft.files.filter((other) => other.id !== file.id) });
    update();
  }

  async function attachChosen() {
    const chosen = [...picker.files];
    picker.value = "";
    for (const file of chosen) uploading.add(file);
    update();
    for (const file of chosen) {
      try {
        const stored = await upload(file);
        draft.change({ files: [...draft.files, stored] });
      } catch (failure) {
        complain(`${file.name} is not attached. ${failure.message}`);
      }
      uploading.delete(file);
      update();
    }
  }

  update();
  return { list, button: [picker, button("", "Attach", () => picker.click())], update, isBusy: () => uploading.size > 0 };
}
