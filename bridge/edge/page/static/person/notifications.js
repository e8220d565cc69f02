// The browser's notification of a new ask. It names the asker and not the text, as it may show on a locked screen.

import { go } from "../core/address.js";
import { button } from "../core/dom.js";

const MOST_AT_ONCE = 3;

let known = null;

/** Return the button that asks for the browser's permission, if it has not been asked yet. */
export function notificationSwitch() {
  if (window.Notification?.permission !== "default") return null;
  const node = button("", "Notify me", async () => {
    if ((await Notification.requestPermission()) !== "default") node.remove();
  });
  return node;
}

function notify({ request_id, from, question }) {
  try {
    const notification = new Notification(question ? `${from} has a question for you` : `${from} asks you`, { tag: request_id });
    notification.addEventListener("click", () => {
      focus();
      go({ screen: "inbox" });
    });
  } catch {
    // Phones notify only through a service worker. The count in the title remains.
  }
}

/** `inbox` is that of a poll. What waited when the page was opened is not news. */
export function notifyOfNew(inbox) {
  const news = known ? inbox.filter((one) => !known.has(one.request_id)) : [];
  known = new Set(inbox.map((one) => one.request_id));
  if (window.Notification?.permission === "granted") news.slice(0, MOST_AT_ONCE).forEach(notify);
}
