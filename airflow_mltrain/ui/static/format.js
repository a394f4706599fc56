import { timeZone } from "./airflow.js";

export const NONE = "–";

const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

export function duration(seconds) {
  if (seconds === null) return NONE;
  if (seconds > 0 && seconds < 0.5) return "<1 s";
  let left = Math.round(seconds);
  const counts = UNITS.map(([unit, length]) => {
    const count = Math.floor(left / length);
    left %= length;
    return count ? `${count} ${unit}` : "";
  });
  const first = counts.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : counts
        .slice(first, first + 2)
        .join(" ")
        .trim();
}

/** With no symbol: the currency is that of `price_per_hour`, which only the user knows. */
export function money(amount) {
  if (amount === null) return NONE;
  const hasDigitsToLose = amount > 0 && amount < 0.1;
  const digits = hasDigitsToLose
    ? { minimumSignificantDigits: 2, maximumSignificantDigits: 2 }
    : { minimumFractionDigits: 2, maximumFractionDigits: 2 };
  return amount.toLocaleString("en", digits);
}

export function metric(value) {
  if (typeof value !== "number") return value ?? NONE;
  const size = Math.abs(value);
  if (size >= 1e9 || (size > 0 && size < 1e-4)) return value.toExponential(2);
  if (Number.isInteger(value) || size >= 1e4) return Math.round(value).toLocaleString("en");
  return value.toPrecision(4);
}

function dateText(time, fields) {
  const options = { hourCycle: "h23", timeZone: timeZone() };
  const year = (date) => date.toLocaleString("en", { ...options, year: "numeric" });
  const date = new Date(time);
  if (year(date) !== year(new Date())) options.year = "numeric";
  return date.toLocaleString("en", { ...options, month: "short", day: "numeric", ...fields });
}

export const day = (time) => dateText(time, {});

export const moment = (time) =>
  time ? dateText(time, { hour: "2-digit", minute: "2-digit" }) : NONE;

export const zoneName = () => timeZone() ?? Intl.DateTimeFormat().resolvedOptions().timeZone;

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
