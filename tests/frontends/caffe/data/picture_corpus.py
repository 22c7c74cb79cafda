"""Image files of many kinds, generated without OpenCV. `CORPUS` maps a name to a function that gives the bytes."""

import functools
import io
import itertools
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image

HEIGHT, WIDTH = 37, 43
CORPUS = {}
ADAM7 = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)


def add(name, make, *arguments, **options):
    CORPUS[name] = functools.partial(make, *arguments, **options)


def samples(channels, bits=8):
    """Noise, with some rows of grey."""
    values = np.random.RandomState(channels).randint(0, 2**bits, (HEIGHT, WIDTH, channels))
    values[:9, :, : 3 if channels > 2 else 1] = values[:9, :, :1]
    return values.astype(np.uint8 if bits <= 8 else np.uint16)


def saved(kind, mode, **options):
    if mode in ("1", "P"):
        image = Image.frombytes("P", (WIDTH, HEIGHT), samples(1).tobytes())
        image.putpalette(samples(3)[8:].tobytes()[:768])
        image = image.convert(mode)
    else:
        values = samples(1, 16) if mode == "I;16" else samples(Image.getmodebands(mode))
        image = Image.frombytes(mode, (WIDTH, HEIGHT), values.tobytes())
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def exif(orientation, order=">"):
    return (b"MM" if order == ">" else b"II") + struct.pack(order + "HIHHHIH6x", 42, 8, 1, 274, 3, 1, orientation)


def jpeg(*segments, mode="RGB"):
    content = saved("JPEG", mode)
    return content[:2] + b"".join(segments) + content[2:]


def app1(body):
    return b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def packed(row, bits):
    if bits >= 8:
        return row.astype(f">u{bits // 8}").tobytes()
    return np.packbits(np.unpackbits(row.reshape(-1, 1), axis=1)[:, -bits:]).tobytes()


def png(kind, bits, interlaced=False, before=b"", after=b"", key=False):
    values = samples({0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind], bits)
    passes = [values[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [values]
    data = zlib.compress(b"".join(b"\0" + packed(row, bits) for rows in passes for row in rows))
    head = chunk(b"IHDR", struct.pack(">IIBB2xB", WIDTH, HEIGHT, bits, kind, interlaced)) + before
    head += chunk(b"PLTE", samples(3)[8:, 42 * (bits < 8) :].tobytes()[: 3 << bits]) if kind == 3 else b""
    head += chunk(b"tRNS", b"\x40\0" if kind == 3 else values[20, 20].astype(">u2").tobytes()) if key else b""
    body = chunk(b"IDAT", data[:50]) + chunk(b"IDAT", data[50:])
    return b"\x89PNG\r\n\x1a\n" + head + body + after + chunk(b"IEND", b"")


def netpbm(kind, most):
    values = (samples(1 if kind % 3 else 3, 16).astype(int) * 7 % (most + 1)).reshape(HEIGHT, -1)
    head = b"P%d\n# a comment\n%d %d\n" % (kind, WIDTH, HEIGHT) + (b"" if kind % 3 == 1 else b"%d\n" % most)
    if kind <= 3:
        return head + "".join(" ".join(map(str, row)) + "\n" for row in values).encode()
    return head + (np.packbits(values, axis=1) if kind == 4 else values.astype(">u2" if most > 255 else "u1")).tobytes()


def bmp(bits, masks=(), header=40, top_down=False, palette=b""):
    rows = samples(max(bits // 8, 1), min(bits, 8))
    data = b"".join(packed(row, min(bits, 8)).ljust(-(-WIDTH * bits // 32) * 4, b"\0") for row in rows)
    height = -HEIGHT if top_down else HEIGHT
    head = struct.pack(f"<IiiHHI20x{len(masks)}I", header, WIDTH, height, 1, bits, 3 if masks else 0, *masks)
    head = head.ljust(header, b"\0") + palette
    return b"BM" + struct.pack("<I4xI", 14 + len(head) + len(data), 14 + len(head)) + head + data


def tiff(channels, bits, **options):
    values = samples(channels, bits).squeeze()
    values = values.transpose(2, 0, 1) if options.get("planarconfig") == "separate" else values
    tifffile.imwrite(file := io.BytesIO(), values, **{"photometric": "rgb" if channels > 2 else "minisblack"} | options)
    return file.getvalue()


def sun(bits, palette=b""):
    data = b"".join(row.tobytes().ljust(-(-WIDTH * bits // 16) * 2, b"\0") for row in samples(bits // 8))
    return (
        struct.pack(">8I", 0x59A66A95, WIDTH, HEIGHT, bits, len(data), 1, bool(palette), len(palette)) + palette + data
    )


def animation(kind, mode):
    return saved(kind, mode, save_all=True, append_images=[Image.new(mode, (WIDTH, HEIGHT))], lossless=True)


for sampling, progressive in itertools.product(range(3), (False, True)):
    add(f"jpeg-{sampling}-{progressive}", saved, "JPEG", "RGB", subsampling=sampling, progressive=progressive)
for mode in "L", "CMYK":
    add(f"jpeg-{mode}", saved, "JPEG", mode)
add("jpeg-YCCK", lambda: saved("JPEG", "CMYK").replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2"))
add("jpeg-CMYK-unmarked", lambda: saved("JPEG", "CMYK").replace(b"Adobe", b"Other"))
add("jpeg-stored-as-RGB", lambda: jpeg(b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\0").replace(b"JFIF", b"None"))
add("jpeg-with-a-trailer", lambda: jpeg() + b"trailer")
add("jpeg-with-padding", jpeg, app1(b"x") + b"junk\xff\xff")
add("jpeg-with-a-thumbnail", lambda: jpeg(app1(b"Exif\0\0" + exif(6) + saved("JPEG", "L"))))
add("jpeg-xmp-first", jpeg, app1(b'http://ns.adobe.com/xap/1.0/\0tiff:Orientation="3"'), app1(b"Exif\0\0" + exif(6)))
add("jpeg-xmp-alone", jpeg, app1(b'http://ns.adobe.com/xap/1.0/\0tiff:Orientation="3"'))
add("jpeg-exif-damaged", jpeg, app1(b"Exif\0\0" + exif(6)[:12]))
add("jpeg-mpo", animation, "MPO", "RGB")
for turn in range(10):
    add(f"jpeg-exif-{turn}", jpeg, app1(b"Exif\0\0" + exif(turn, "<>"[turn % 2])))
for turn in range(1, 9):
    add(f"png-exif-{turn}", png, 2, 8, **{"before" if turn % 2 else "after": chunk(b"eXIf", exif(turn))})
    add(f"webp-exif-{turn}", saved, "WEBP", "RGB", exif=exif(turn), lossless=True)
    add(f"tiff-turned-{turn}", tiff, 3, 8, extratags=[(274, "H", 1, turn)])
    add(f"tiff-turned-{turn}-grey-deflate", tiff, 1, 8, extratags=[(274, "H", 1, turn)], compression="zlib")

GAMMAS = {str(gamma): chunk(b"gAMA", struct.pack(">I", gamma)) for gamma in (45455, 55556, 96000, 100000, 220000)}
GAMMAS["sRGB"] = chunk(b"sRGB", b"\0")
GAMMAS["both"] = GAMMAS["sRGB"] + GAMMAS["55556"]
GAMMAS["cHRM"] = chunk(b"cHRM", struct.pack(">8I", 31270, 32900, 64000, 33000, 21000, 71000, 15000, 6000))
for kind, depths in {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}.items():
    for bits in depths:
        add(f"png-{kind}-{bits}", png, kind, bits)
        add(f"png-{kind}-{bits}-interlaced", png, kind, bits, interlaced=True)
        if kind < 4:
            add(f"png-{kind}-{bits}-tRNS", png, kind, bits, key=True)
        for name, gamma in GAMMAS.items() if bits >= 8 else ():
            add(f"png-{kind}-{bits}-gamma-{name}", png, kind, bits, before=gamma)
add("png-filtered", saved, "PNG", "RGB")
add("png-animated", animation, "PNG", "RGB")
add("png-damaged-text", png, 2, 8, before=chunk(b"tEXt", b"a\0b")[:-1] + b"?")

for kind in range(1, 7):
    for most in (1,) if kind % 3 == 1 else (15, 100, 255, 1023, 65535):
        add(f"netpbm-{kind}-{most}", netpbm, kind, most)

for mode in "1", "L", "P", "RGB", "RGBA":
    add(f"bmp-{mode}", saved, "BMP", mode)
add("bmp-4", bmp, 4, palette=bytes(range(0, 256, 4)))
add("bmp-4-grey", bmp, 4, palette=bytes(k * 17 for k in range(16) for _ in range(4)))
add("bmp-555", bmp, 16)
add("bmp-565", bmp, 16, (0xF800, 0x7E0, 0x1F))
add("bmp-top-down", bmp, 24, top_down=True)
add("bmp-masks", bmp, 32, (0xFF0000, 0xFF00, 0xFF))
add("bmp-masks-alpha", bmp, 32, (0xFF0000, 0xFF00, 0xFF, 0xFF000000), 124)
add("bmp-masks-no-alpha", bmp, 32, (0xFF0000, 0xFF00, 0xFF, 0), 124)
add("bmp-masks-reversed", bmp, 32, (0xFF000000, 0xFF0000, 0xFF00, 0xFF), 108)

for mode, compression in itertools.product(("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"), ("raw", "tiff_lzw")):
    add(f"tiff-{mode}-{compression}", saved, "TIFF", mode, compression=compression)
for shift in 0, 8:
    add(
        f"tiff-colour-map-{shift}",
        tiff,
        1,
        8,
        photometric="palette",
        colormap=samples(3, 16).ravel()[-768:].reshape(3, -1) >> shift,
    )
add("tiff-fax", saved, "TIFF", "1", compression="group4")
for mode in "RGB", "YCbCr":
    add(f"tiff-jpeg-{mode}", saved, "TIFF", mode, compression="jpeg")
for bits, order, compression in itertools.product((8, 16), "<>", (None, "zlib")):
    name, options = f"tiff-{bits}-{'little' if order == '<' else 'big'}-{compression}", {"byteorder": order}
    options["compression"] = compression
    add(f"{name}-grey", tiff, 1, bits, **options)
    add(f"{name}-inverted", tiff, 1, bits, photometric="miniswhite", **options)
    add(f"{name}-rgb", tiff, 3, bits, **options)
    add(f"{name}-tiles", tiff, 3, bits, tile=(16, 16), **options)
    add(f"{name}-planes", tiff, 3, bits, planarconfig="separate", **options)
    for alpha in "unspecified", "assocalpha", "unassalpha":
        add(f"{name}-{alpha}", tiff, 4, bits, extrasamples=[alpha], **options)

for mode, lossless in itertools.product(("RGB", "RGBA"), (False, True)):
    add(f"webp-{mode}-{lossless}", saved, "WEBP", mode, lossless=lossless)
add("webp-animated", animation, "WEBP", "RGB")
for mode in "L", "P":
    add(f"gif-{mode}", saved, "GIF", mode)
    add(f"gif-{mode}-transparent", saved, "GIF", mode, transparency=7, background=9)
add("gif-transparent-background", saved, "GIF", "P", transparency=7, background=7)
add("gif-animated", animation, "GIF", "P")
for mode in "L", "LA", "I;16", "RGB", "RGBA":
    add(f"jp2-{mode}", saved, "JPEG2000", mode)
add("jp2-lossy", saved, "JPEG2000", "RGB", irreversible=True, quality_layers=[5], mct=1)
add("jp2-codestream", saved, "JPEG2000", "RGB", no_jp2=True)
for mode in "L", "RGB", "RGBA":
    add(f"avif-{mode}", saved, "AVIF", mode)
add("sun-8", sun, 8, bytes(range(256)) * 3)
add("sun-palette", sun, 8, samples(3).tobytes()[-768:])
add("sun-24", sun, 24)
add("sun-32", sun, 32)
