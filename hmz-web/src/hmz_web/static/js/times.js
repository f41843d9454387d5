// Shows times in the browser's own zone, which through a tunnel may not be the server's.

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const TIME_FORMATS = {
  date: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...CLOCK }),
  clock: new Intl.DateTimeFormat(undefined, { second: "2-digit", ...CLOCK }),
};

forEvery("time[data-format]", (time) => {
  time.textContent = TIME_FORMATS[time.dataset.format].format(new Date(time.dateTime));
});
