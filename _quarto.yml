project:
  render: [paper/index.qmd]
  output-dir: report
  pre-render: python stages/draw.py

filters:
  - at: pre-ast
    path: paper/generated.lua

bibliography: paper/references.bib
citeproc: true
number-sections: true
number-depth: 2
toc: true
toc-depth: 2

format:
  html:
    embed-resources: true
    html-math-method: mathml
    theme: [default, paper/style.scss]
    format-links: false
    grid: {body-width: 900px}
  typst:
    papersize: a4
    margin: {x: 2cm, y: 2.2cm}
    fontsize: 10pt
    font-paths: _generated/fonts
    toc: false
    include-before-body: paper/style.typ
