"""The style sheet of the report's page."""

STYLE = """
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --soft: #59636e; --line: #d8dee4; --card: #f4f6f8;
        --good: #1a7f37; --bad: #cf222e; --warn: #9a6700; --steps: #0b62c4; }
@media (prefers-color-scheme: dark) {
  :root { --paper: #12161c; --ink: #e6edf3; --soft: #9aa5b1; --line: #333b45; --card: #1c222b;
          --good: #4ac26b; --bad: #ff7b72; --warn: #e3b341; --steps: #6cb2ff; }
}
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 1080px; margin: 0 auto; padding: 20px 20px 60px; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 30px; }
h1.finished { color: var(--good); } h1.stopped { color: var(--bad); } h1.unfinished { color: var(--warn); }
h2 { margin: 34px 0 8px; font-size: 20px; }
h3 { margin: 26px 0 0; font-size: 16px; }
p { margin: 4px 0; }
.note { color: var(--soft); font-size: 13.5px; }
.path { font-family: ui-monospace, monospace; font-size: 13px; }
.message { white-space: pre-wrap; max-height: 12em; overflow-y: auto; }
.time { white-space: nowrap; }
.scrolls { overflow-x: auto; }

dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 10px; margin: 18px 0; }
dl div { background: var(--card); border-radius: 6px; padding: 10px 14px; }
dt { color: var(--soft); font-size: 13px; }
dd { margin: 0; font-size: 21px; font-weight: 600; }

table { border-collapse: collapse; width: 100%; min-width: 640px; font-size: 14px; }
th { text-align: left; color: var(--soft); font-weight: 500; white-space: nowrap; }
th, td { padding: 7px 14px 7px 0; border-bottom: 1px solid var(--line); vertical-align: top; }
tr[id] td:nth-child(-n+3) { white-space: nowrap; }
tr[id] td:last-child { width: 24%; }
tr:target { background: var(--card); }
span.number { background: var(--warn); color: var(--paper); border-radius: 10px; padding: 1px 7px; font-size: 12px; }

svg { width: 100%; min-width: 700px; font-size: 12px; fill: var(--soft); }
svg .lost { fill: var(--bad); opacity: .13; }
svg .grid { stroke: var(--line); }
svg .steps { fill: none; stroke: var(--steps); stroke-width: 2; stroke-linejoin: round; }
svg .saved { fill: var(--steps); }
svg line.incident { stroke: var(--warn); stroke-dasharray: 2 3; }
svg circle.incident { fill: var(--warn); }
svg .number { fill: var(--paper); font-size: 11px; }
svg .data { stroke: var(--bad); stroke-width: 2; }

.reasons { display: grid; grid-template-columns: repeat(auto-fill, minmax(300px, 1fr)); gap: 0 14px; }
section { display: grid; grid-row: span 3; grid-template-rows: subgrid; min-width: 0; }
section.wide { display: block; grid-row: auto; grid-column: 1 / -1; }
.cards { display: grid; grid-template-columns: repeat(auto-fill, minmax(245px, 1fr)); gap: 14px; margin-top: 8px; }
figure { margin: 0; background: var(--card); border-radius: 6px; padding: 14px; font-size: 13px; }
figcaption b { display: block; margin: 10px 0 2px; }
.frame { display: flex; gap: 8px; justify-content: center; align-items: center; min-height: 120px; }
.picture { position: relative; min-width: 0; }
/* TensorFlow ignores EXIF, so the page does too. */
img { display: block; max-width: 100%; max-height: 200px; min-width: 48px; image-orientation: none; }
.box { position: absolute; box-sizing: border-box; border: 2px solid #1a7f37; outline: 1px solid #fff; }
.box span { position: absolute; background: #1a7f37; color: #fff; font-size: 11px; padding: 0 4px;
            white-space: nowrap; max-width: 110px; overflow: hidden; text-overflow: ellipsis; }
.box.bad { border: 2px dashed #e5202e; }
.box.bad span { background: #cf222e; }
"""
