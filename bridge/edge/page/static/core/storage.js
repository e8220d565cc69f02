// JSON in the browser's storage. Bridges under different paths of one origin keep apart.

const PREFIX = `hermes-bridge ${location.pathname} `;

function store(area) {
  return {
    read: (key) => JSON.parse(window[area].getItem(PREFIX + key)),
    write(key, value) {
      try {
        window[area].setItem(PREFIX + key, JSON.stringify(value));
      } catch {
        // The storage is full. What is on the screen is unharmed, and only a reload loses it.
      }
    },
    remove: (key) => window[area].removeItem(PREFIX + key),
    clear() {
      for (const key of Object.keys(window[area])) if (key.startsWith(PREFIX)) window[area].removeItem(key);
    },
  };
}

export const lasting = store("localStorage");
export const ofThisTab = store("sessionStorage");

/** `crypto.randomUUID` is missing where the page is served over plain HTTP. */
export const randomKey = () => crypto.getRandomValues(new BigUint64Array(2)).join("-");
