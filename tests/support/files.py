"""Files to attach."""

import base64

PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\n% an invoice\n%%EOF\n"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def encoded(content):
    return base64.b64encode(content)


def data_url(media_type, content):
    return f"data:{media_type};base64,{encoded(content).decode()}"


def text(words):
    return {"type": "text", "text": words}


def document(content=PDF, media_type="application/pdf", name="invoice.pdf"):
    return {"type": "document", "url": data_url(media_type, content), "name": name}


def image(content=PNG):
    return {"type": "image", "url": data_url("image/png", content)}
