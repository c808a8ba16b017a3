// The time axis of a series.

/** Omits the seconds and the UTC offset of an ISO 8601 time, and the day if every date starts a month. */
function shortenDates(dates) {
  if (dates.every((date) => date.endsWith("-01") && date.length === 10))
    return dates.map((date) => date.slice(0, 7));
  const length = dates.every((date) => date.slice(17, 19) === "00") ? 16 : 19;
  return dates.map((date) => date.slice(0, length).replace("T", " "));
}

/** A dated series is drawn by index. The values of a series without times are numbered from 1. */
export function createTimeAxis({ history: { first_time, step, dates }, forecast }) {
  if (dates) {
    const labels = shortenDates([...dates, ...forecast.map(({ date }) => date)]);
    return { name: "Date", step: 1, getTime: (index) => index, formatTime: (index) => labels[index] ?? "" };
  }
  const isIndexed = first_time === 0 && step === 1;
  const isYears = first_time >= 1500 && first_time < 2200;
  return {
    name: isIndexed ? "Step" : isYears ? "Year" : "Time",
    step,
    getTime: (index) => (isIndexed ? index + 1 : first_time + step * index),
    // No thousands separators, because the value may be a year.
    formatTime: (time) => String(Number(time.toPrecision(12))),
  };
}
