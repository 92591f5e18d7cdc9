"""Parse XML as people save it, within limits."""

import codecs
import re
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from detaug.detection.data.checks.findings import FileError

MAX_XML_DEPTH = 64


def _decoded(content: bytes) -> bytes | str:
    """Expat knows few encodings, and would refuse stray bytes in a tag that nothing reads."""
    if b"\0" in content[:4]:
        return content  # UTF-16, which it does know
    declared = re.match(rb"""<\?xml[^>]*encoding=["']([\w.-]+)""", content)
    return content.decode(declared[1].decode() if declared else "utf-8", "replace")


def parse_xml(file: Path, max_bytes: int) -> Element:
    """Parse XML of bounded size and depth, with no entities to expand."""
    builder, depth = TreeBuilder(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > MAX_XML_DEPTH:
            raise FileError(file, f"nested deeper than the limit of {MAX_XML_DEPTH} levels.")
        builder.start(tag, attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag)

    def refuse_entity(*_: object) -> None:
        raise FileError(file, "declares an XML entity; the limit is none. Remove its DOCTYPE.")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        if file.stat().st_size > max_bytes:
            raise FileError(file, f"larger than the limit of {max_bytes:,} bytes for XML.")
        parser.Parse(_decoded(file.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()), True)
    except FileError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise FileError(file, f"not valid XML: {error}.") from None
    except OSError as error:
        raise FileError(file, f"cannot be read ({error.strerror}).") from None
    return builder.close()
