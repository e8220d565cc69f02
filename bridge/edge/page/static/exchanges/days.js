// A day in the address comes with its time zone, so that a shared address gives everyone the same exchanges.

const DAY_MS = 86_400_000;

export const ownZone = () => Intl.DateTimeFormat().resolvedOptions().timeZone;

function offsetAt(at, timeZone) {
  const name = new Date(at).toLocaleString("en", { timeZone, timeZoneName: "longOffset" });
  const [, sign, hours, minutes] = name.match(/GMT([+-])(\d+):(\d+)/) ?? [null, "+", 0, 0];
  return Number(`${sign}1`) * (hours * 60 + Number(minutes)) * 60_000;
}

/** The offset is looked up twice, because it may change on that very day. */
const midnightIn = (zone, utcMidnight) => utcMidnight - offsetAt(utcMidnight - offsetAt(utcMidnight, zone), zone);

/** Return `since` and `until` for a day such as 2026-03-29, or null if there is no such day or zone. */
export function spanOf(day, zone = ownZone()) {
  const utc = Date.parse(`${day}T00:00Z`);
  if (!(utc > DAY_MS) || new Date(utc).toISOString().slice(0, 10) !== day) return null;
  try {
    return { since: midnightIn(zone, utc), until: midnightIn(zone, utc + DAY_MS) };
  } catch {
    return null;
  }
}
