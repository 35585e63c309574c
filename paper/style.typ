// Long tables can break across pages; short ones and figures cannot.
#show figure.where(kind: "quarto-float-tbl"): set block(breakable: true)
#show figure.where(kind: "quarto-float-tbl"): it => layout(size => {
  block(breakable: measure(it, width: size.width).height > 9cm, it)
})
#set enum(spacing: 1em)
#show figure.caption: it => block(sticky: it.position == top, width: 100%, align(left, text(size: 9pt, it)))
#show figure: set block(above: 1.4em, below: 1.4em)
#show table: set text(size: 8pt, hyphenate: false)
#show table: set par(justify: false)
#show table.cell.where(y: 0): strong
#set table(inset: (x: 4pt, y: 3.5pt), fill: (_, y) => if calc.odd(y) { luma(246) })
// A word of over 24 characters may break anywhere, so that a long label stays inside its cell.
#show regex("[^\\s\\-\\p{Han}]{25,}"): word => word.text.clusters().join(box())
