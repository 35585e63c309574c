-- Replaces `::: {generated="NAME"}` with _generated/NAME.md, which phonoprobe.report.build writes.
-- Quarto's own include is resolved before a pre-render script has run.
-- Keeps the content of `::: {needs="NAME"}` only if that section is not empty.

-- User-supplied text is already escaped. With these extensions disabled it cannot become raw markup.
local FORMAT = "markdown-raw_html-raw_tex-raw_attribute-smart"

local function escape_word(word)
  local text = word.text
  -- Pandoc leaves Typst's headings, lists and dashes unescaped.
  local is_markup = text:match("^[=+/-]") or text:match("^%d+%.$") or text:match("[-.][-.?]")
  if is_markup and quarto.doc.is_format("typst") then
    return pandoc.RawInline("typst", '#"' .. text:gsub('[\\"]', "\\%0") .. '";')
  elseif text:match("[{}]") then -- Quarto parses braces in a caption as attributes
    return pandoc.Span({ word })
  end
end

-- The PDF may be read without the tables beside it, so it names them without a link.
local function unlink_table(link)
  if link.target:match("%.csv$") and quarto.doc.is_format("typst") then
    return link.content
  end
end

local function read_section(name)
  local directory = pandoc.path.directory(quarto.doc.input_file)
  local file = assert(io.open(pandoc.path.join({ directory, "_generated", name .. ".md" })))
  local text = file:read("a")
  file:close()
  return text
end

function Div(div)
  if div.attributes.generated then
    return pandoc.read(read_section(div.attributes.generated), FORMAT).blocks:walk({ Str = escape_word, Link = unlink_table })
  elseif div.attributes.needs then
    return read_section(div.attributes.needs):match("%S") and div.content or {}
  end
end
