// Sizes, times and identities, for a person to read.

import { h } from "./dom.js";

const UNITS = ["B", "kB", "MB", "GB", "TB"];
const PERIODS = [
  [604_800, "week"],
  [86_400, "day"],
  [3600, "hour"],
  [60, "minute"],
  [1, "second"],
];
const METERS = { usd: "", tokens: " tokens", calls: " calls", read: " read", write: " written" };
const DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), UNITS.length - 1);
  return `${DIGITS.format(bytes / 1000 ** power)} ${UNITS[power]}`;
}

/** A figure on one meter, without the meter's name. */
export function amount(kind, figure) {
  if (kind === "usd") return `$${figure.toFixed(figure > 0 && figure < 0.1 ? 4 : 2)}`;
  return kind === "read" || kind === "write" ? size(figure) : figure.toLocaleString("en");
}

/** The same, with it. */
export function metered(kind, figure) {
  return kind === "calls" ? count(figure, "call") : amount(kind, figure) + METERS[kind];
}

/** As in `$0.40 · 3 calls`, or empty. */
export function cost(spent) {
  const used = Object.keys(METERS).filter((kind) => spent[kind] > 0);
  return used.map((kind) => metered(kind, spent[kind])).join(" · ");
}

/** As in `a day` or `every 90 seconds`. */
export function period(seconds) {
  const [length, unit] = PERIODS.find(([length]) => seconds % length === 0);
  if (seconds !== length) return `every ${count(seconds / length, unit)}`;
  return unit === "hour" ? "an hour" : `a ${unit}`;
}

/** The time of day, with the date unless that is today's. */
export function when(stamp) {
  const date = new Date(stamp);
  const isToday = date.toDateString() === new Date().toDateString();
  const isThisYear = date.getFullYear() === new Date().getFullYear();
  const day = isToday ? {} : { month: "short", day: "numeric", year: isThisYear ? undefined : "numeric" };
  const clock = { hour: "2-digit", minute: "2-digit", second: isToday ? "2-digit" : undefined };
  const text = date.toLocaleString(undefined, { ...day, ...clock, hourCycle: "h23" });
  return h("time", { datetime: stamp, title: stamp }, text);
}

/** DIDs and grants' IDs all start alike, so the end tells them apart. */
export function short(id) {
  return h("code", { title: id }, `…${id.slice(-8)}`);
}

/** A command as it could be typed. */
export function typed(words) {
  const quote = (word) => (/^[\w./=:,+@%-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return words.map(quote).join(" ");
}
