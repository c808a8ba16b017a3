// Infers the input kind of a dataset from its column and file names, before it is uploaded.

const HEADER_BYTES = 4096;
const ZIP_TAIL_BYTES = 256 * 1024;
const ZIP_ENTRY_SIGNATURE = "PK\x01\x02";
const KIND_BY_FILE_NAME = [
  [/\.(stl|ply|obj|off|glb|3mf)/i, "mesh"],
  [/\.(jpe?g|png|heic|tiff?|pdf)/i, "scan_pair"],
  [/values\.(csv|tsv|txt|xlsx?|ods)/i, "sample"],
];

async function inferKindFromColumns(file) {
  // Removing NUL characters makes UTF-16 text readable.
  const [header] = (await file.slice(0, HEADER_BYTES).text())
    .replaceAll("\0", "")
    .toLowerCase()
    .split(/[\r\n]/);
  const columns = new Set(header.split(/[,;\t|]/).map((name) => name.replace(/^\W+|\W+$/g, "")));
  if (columns.has("mesh")) return "mesh";
  if (columns.has("mobile") && columns.has("standard")) return "scan_pair";
  return columns.has("record") && columns.has("value") ? "sample" : null;
}

/** Returns text that contains the name of `file` or, for a ZIP file, the end of its central directory. */
async function readFileNames(file) {
  if (!/\.zip$/i.test(file.name)) return file.name;
  const tail = await file.slice(-ZIP_TAIL_BYTES).text();
  return tail.slice(tail.indexOf(ZIP_ENTRY_SIGNATURE));
}

export async function inferDatasetKind(files) {
  const table = files.find(({ name }) => /(^|\/)labels\.(csv|tsv|txt)$/i.test(name)) ?? files[0];
  const names = (await Promise.all(files.map(readFileNames))).join("\n");
  const kindByName = KIND_BY_FILE_NAME.find(([pattern]) => pattern.test(names))?.[1];
  return (await inferKindFromColumns(table)) ?? kindByName ?? "vector";
}
