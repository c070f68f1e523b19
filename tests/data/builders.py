"""Build the files that the tests read."""

import io
import json
import zipfile


def get_short_id(value):
    """An archive's bytes contain the time, and each xdist worker must collect the same ids."""
    return "bytes" if isinstance(value, bytes) else ascii(value)[:30]


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def write_file(directory, name, content):
    (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_labels(directory, name, labels):
    """A JSON Lines file with a distinct text for each of `labels`."""
    lines = [json.dumps({"text": f"{name} {index}", "label": label}) for index, label in enumerate(labels)]
    return write_file(directory, f"{name}.jsonl", "\n".join(lines))


def create_docx(body):
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return create_zip({"word/document.xml": f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'})


def create_pdf(pages, is_encrypted=False):
    """Each page is a list of `(y, line)`, or `None` for a scanned page."""
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(f'{5 + 2 * i} 0 R' for i in range(len(pages)))}]>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        f"<</Filter/Standard/V 1/R 2/P -4/O<{'11' * 32}>/U<{'22' * 32}>>>",
    ]
    for lines in pages:
        stream = "".join(f"BT /F 10 Tf 72 {y} Td ({line}) Tj ET " for y, line in lines or [])
        if lines is None:
            stream = "q 500 0 0 700 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q"
        objects.append(
            "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Resources<</Font<</F 3 0 R>>>>"
            f"/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    content, offsets = "%PDF-1.4\n", []
    for number, body in enumerate(objects, 1):
        offsets.append(len(content))
        content += f"{number} 0 obj\n{body}\nendobj\n"
    table = "".join(f"{offset:010} 00000 n \n" for offset in offsets)
    trailer = f"/Size {len(objects) + 1}/Root 1 0 R" + "/Encrypt 4 0 R/ID[<00><00>]" * is_encrypted
    xref = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{table}"
    return f"{content}{xref}trailer\n<<{trailer}>>\nstartxref\n{len(content)}\n%%EOF".encode("cp1252")
