// Line drawings on a grid of 16.

const PATHS = {
  browser: "M2 3.5h12v9H2zM2 6h12",
  changes: "M8 2.5v6M5 5.5h6M5 12.5h6",
  check: "M3 8.5l3.2 3.2L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  computer: "M2.5 3h11v7.5h-11zM5.5 13.5h5M8 10.5v3",
  copy: "M6 6h7.5v7.5H6zM10 3.5v-1H2.5V10h1",
  file: "M4 2h5l3 3v9H4zM9 2v3h3",
  folder: "M2 3.5h4l1.5 2H14v7H2z",
  grant: "M8 8a2.75 2.75 0 1 1-5.5 0A2.75 2.75 0 0 1 8 8h6v2.5M11.5 8v2",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7h0M8 6.7h0M11.5 6.7h0M5.5 9.5h5",
  link: "M3 12V9a3 3 0 0 1 3-3h7M10 3l3 3-3 3",
  message: "M2.5 3h11v8H7l-3 2.5V11H2.5z",
  program: "M2 3h12v10H2zM4.7 6l2 2-2 2M8.5 10h3",
  waiting: "M2 9l2-5.5h8L14 9v3.5H2zM2 9h3.5l1 1.5h3l1-1.5H14",
};
const SVG = "http://www.w3.org/2000/svg";

export function icon(name) {
  const [drawing, path] = ["svg", "path"].map((tag) => document.createElementNS(SVG, tag));
  drawing.setAttribute("viewBox", "0 0 16 16");
  drawing.setAttribute("aria-hidden", "true");
  path.setAttribute("d", PATHS[name] ?? PATHS.file);
  drawing.append(path);
  return drawing;
}
