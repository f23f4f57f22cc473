"""Messages about datasets in folders and archives, and about files of weights."""

import shutil
import zipfile
from pathlib import Path

import torch
from data.test_download import publish, server  # noqa: F401
from PIL import Image
from remedies.harness import AGAIN, IMAGE, SCENES, Case, call, edited, following, patched, variable
from safetensors.torch import load_file
from toy_data import write_dataset, write_zip

from sassy_ray import ResNet18
from sassy_ray.data import preparation
from sassy_ray.data.sources import Remote

FETCH = "$ rm -r data; cp -r sound data"
RESTORE = f"$ cp {IMAGE.replace('data', 'sound')} {IMAGE}"
NO_SCENES = "$ rm data/*/*.json"
UNNAMED = "data/train/images/plain.png"
UNLABELLED = [
    f"$ mv {IMAGE} {UNNAMED}",
    edited(lambda scenes: scenes[0].update(image_filename="plain.png", class_id=None)),
]
IN_FOLDERS = [
    NO_SCENES,
    "$ for d in data/*/images; do for c in 0 1 2; do mkdir $d/k$c; mv $d/*id_${c}_* $d/k$c; done; done",
]
DOG = [IN_FOLDERS, "$ mkdir data/val/images/dog; cp data/val/images/k0/* data/val/images/dog/a.png"]
WITHOUT_CLASS_1 = [NO_SCENES, "$ rm data/*/images/*id_1_*"]
LARGE = [patched("data.files.MAX_FILE_BYTES", 10**6), f"$ head -c 2000000 /dev/zero >> {IMAGE}"]
TWO = "$ mkdir both; cp -r data both/a; cp -r data both/b"


def packed(folder="data", extra=None, damage=bytes):
    def pack(user):
        path = write_zip(Path(folder).absolute(), "packed")
        if extra:
            with zipfile.ZipFile(path, "a") as archive:
                archive.writestr(extra, "")
        path.write_bytes(damage(path.read_bytes()))

    return [pack, "--data packed.zip"]


def image(mode="RGB", size=(48, 32), kind="PNG"):
    return lambda user: Image.new(mode, size).save(IMAGE, kind)


def flipped(content):
    start = content.index(b".png") + 60
    return content[:start] + bytes([content[start] ^ 1]) + content[start + 1 :]


def unreadable(user):
    """Root may read any file, so its mode is enforced here."""
    real = Path.open

    def checked(path, *arguments, **keywords):
        if path.exists() and not path.stat().st_mode & 0o400:
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments, **keywords)

    Path(IMAGE).chmod(0)
    user.patch.setattr(Path, "open", checked)


def meanwhile(step):
    """Take a step once, just as the images are about to be decoded."""

    def arrange(user):
        cache_images = preparation.cache_images
        steps = [step]

        def disturbed(*arguments, **keywords):
            if steps:
                user.do(steps.pop())
            return cache_images(*arguments, **keywords)

        user.patch.setattr(preparation, "cache_images", disturbed)

    return [variable("SASSY_CACHE_DIR", "cache"), arrange]


def served(*script, per_class=(2, 1, 1)):
    def serve(user):
        host = user.fixture("server")
        shutil.rmtree("served", ignore_errors=True)
        host.body = write_zip(write_dataset("served", per_class).absolute()).read_bytes()
        host.script = list(script)
        remote = Remote(f"http://127.0.0.1:{host.server_port}/Toy.zip", None, 1, "--data")
        publish(user.patch, "clevr-hans3", remote, (6, 3, 3))

    return [serve, "--data clevr-hans3"]


def named_path(user):
    user.do(f"--data {user.said.split('error: ')[1].split(' holds')[0]}")


def free(size):
    def set_free(user):
        usage = shutil.disk_usage(".")._replace(free=size)
        user.patch.setattr(shutil, "disk_usage", lambda folder: usage)

    return set_free


def slot_weights(save):
    return lambda user: save(load_file(user.fixture("slot_file")), "weights")


def resnet_file(user):
    torch.save(ResNet18(3).state_dict(), "resnet.pth")


UNPACK = [lambda user: shutil.unpack_archive("packed.zip", "unpacked")]
OWN_WEIGHTS = "--models concept_learner --slot-weights weights"
HUB = "--models pure_resnet18 --imagenet-weights some/model"
SPLIT_FILE = "data/train/CLEVR_HANS_scenes_val.json"

# fmt: off
CASES = [
    Case("Pass a folder, a zip file, a table, or one of", "--data nowhere", "--data data", packed(),
         served()),
    Case("Pass the folder or zip file that holds them", "--data data/train/images", "--data data", packed()),
    Case("Pass one of them, unpacked", [TWO, "--data both"], "--data both/a"),
    Case("Pass one of them, unpacked", [TWO, packed("both")], [UNPACK, "--data unpacked/both/a"]),
    Case("folder. Keep one", "$ cp -r data/val data/valid", "$ rm -r data/val", "$ rm -r data/valid"),
    Case("Add a folder named", "$ rm -r data/train", "$ cp -r sound/train data"),
    Case("has no images. Put the", "$ rm data/val/images/*", "$ cp sound/val/images/* data/val/images"),
    Case("Move it, or rename it", "$ mv data/val/*.json data/train", f"$ mv {SPLIT_FILE} data/val"),
    Case("Move it, or rename it", f"$ mv {SCENES} {SPLIT_FILE}", f"$ mv {SPLIT_FILE} {SCENES}"),
    Case("Remove any circular link", "$ ln -s . data/val/images/loop", "$ rm data/val/images/loop"),
    Case("Give yourself read access", unreadable, f"$ chmod u+r {IMAGE}"),

    Case("Pass a complete zip file, or the dataset's unpacked folder",
         packed(damage=lambda content: content[:-100]), packed(), "--data data"),
    Case("Unpack it and pass the folder", [patched("data.files.MAX_ARCHIVE_FILES", 5), packed()],
         [UNPACK, "--data unpacked"]),
    Case("index...Fetch it again", packed(damage=lambda zip: zip.replace(b".png", b".pnx", 1)), packed()),
    Case("outside the archive. Pack the dataset again", packed(extra="../note"), packed()),
    Case("twice. Pack the dataset again", packed(extra=f"./{IMAGE}"), packed()),
    Case("Fetch the archive again, or pass it unpacked", packed(damage=flipped), packed(), "--data data"),
    Case("Fetch the dataset again, or remove the scene", f"$ rm {IMAGE}", FETCH, edited(lambda s: s.pop(0))),
    Case("changed while it was being read. Run the command again", meanwhile(f"$ touch {IMAGE}"), AGAIN),
    Case("changed while it was being read. Run the command again",
         [packed(), meanwhile(["$ cp -r data renamed", packed("renamed")])], AGAIN),

    Case("Restore it, or fetch the dataset again", f"$ truncate -s 200 {IMAGE}", RESTORE, FETCH),
    Case("Restore or convert it", image(kind="PCX"), RESTORE, lambda u: Image.open(IMAGE).copy().save(IMAGE)),
    Case("Convert it to an 8-bit PNG", image("F", kind="TIFF"), image("L")),
    Case("megapixels. Shrink it", [patched("data.images.MAX_PIXELS", 2000), image(size=(99, 99))], image()),
    Case("MB. Shrink it", LARGE, image()),
    Case("Choose sizes from 1 to", call(lambda: preparation.prepare("data", [0])),
         call(lambda: preparation.prepare("data", [1]))),
    Case("share a name. Keep one", f"$ cp {IMAGE} {IMAGE[:-3]}PNG", f"$ rm {IMAGE}", f"$ rm {IMAGE[:-3]}PNG"),
    Case("Give the images distinct names",
         [f"$ mv {IMAGE} {IMAGE[:-3]}jpg; cp {IMAGE[:-3]}jpg {IMAGE[:-3]}bmp"],
         f"$ mv {IMAGE[:-3]}bmp {IMAGE[:-4]}b.bmp"),

    Case("Put it in a class folder, give its scene a class_id", UNLABELLED,
         edited(lambda scenes: scenes[-1].update(class_id=0)),
         f"$ mkdir data/train/images/0; mv {UNNAMED} data/train/images/0"),
    Case("if it has no scene, name it like", [NO_SCENES, f"$ mv {IMAGE} {UNNAMED}"],
         f"$ mv {UNNAMED} {IMAGE}"),
    Case("Use a whole number from 0 to", edited(lambda scenes: scenes[0].update(class_id="cat")),
         edited(lambda scenes: scenes[0].update(class_id=0))),
    Case("Correct the one that is wrong", edited(lambda scenes: scenes[0].update(class_id=1)),
         edited(lambda scenes: scenes[0].update(class_id=0))),
    Case("Add the class to...or rename or remove the folder", DOG,
         "$ cd data/val/images; mv dog/a.png k0; rmdir dog", "$ rm -r data/val/images/dog",
         "$ cd data/train/images; mkdir dog; cp ../../val/images/dog/a.png dog/x_classid_3_0.png"),
    Case("Keep one folder for each class, or none",
         [IN_FOLDERS, "$ cd data/train/images; mkdir more; mv k0/*1.png more"],
         "$ cd data/train/images; mv more/* k0; rmdir more",
         "$ for d in data/*/images; do mv $d/*/* $d; rmdir $d/*/; done"),
    Case("Add training images of that class, or number the classes", WITHOUT_CLASS_1,
         "$ cp sound/train/images/*id_1_* data/train/images",
         "$ for f in data/*/images/*id_2_*; do mv $f $(echo $f | sed s/id_2/id_1/); done"),

    Case("not valid JSON...Repair it, or fetch", f"$ truncate -s -1 {SCENES}", f"$ echo }} >> {SCENES}",
         FETCH),
    Case("Repair or remove it", f"$ sed -i s/scenes/items/ {SCENES}",
         f"$ sed -i s/items/scenes/ {SCENES}", f"$ rm {SCENES}"),
    Case("no image_filename...Repair it", edited(lambda scenes: scenes[0].pop("image_filename")),
         edited(lambda scenes: scenes[0].update(image_filename=Path(IMAGE).name))),
    Case("Remove one of the two scenes", edited(lambda s: s.append(s[0])), edited(lambda s: s.pop(0))),
    Case("Repair it, or remove its objects", edited(lambda s: s[0]["objects"][0].update(shape="cone")),
         edited(lambda s: s[0]["objects"][0].update(shape="cube")),
         edited(lambda s: s[0].pop("objects")), edited(lambda s: s[0]["objects"].clear())),
    Case("Add them, or leave the model out with --models", [NO_SCENES, "--models oracle_concept_learner"],
         FETCH, "--models colours"),

    Case("Run the command again to retry, or fetch the file another way", served(404), AGAIN, packed()),
    Case("Delete it to download it again, or pass its path to --data", served(per_class=(3, 1, 1)),
         ["$ rm cache/downloads/*/Toy.zip", served()], named_path),
    Case("Make room there, or set SASSY_CACHE_DIR", [variable("SASSY_CACHE_DIR", "cache"), free(0)],
         free(10**12)),
    Case("Make room there, or set SASSY_CACHE_DIR",
         ["$ touch file", variable("SASSY_CACHE_DIR", "file/cache")],
         variable("SASSY_CACHE_DIR", "cache")),
    Case("Pass a safetensors file or a saved state dict", ["$ echo text > weights", OWN_WEIGHTS],
         lambda user: shutil.copy(user.fixture("slot_file"), "weights"), slot_weights(torch.save)),
    Case("If you have the weights, pass --imagenet-weights FILE", HUB,
         [resnet_file, "--imagenet-weights resnet.pth"]),
    Case("To do without them, pass --imagenet-weights none", HUB, "--imagenet-weights none"),
]
# fmt: on

test_the_remedy_works = following(CASES)
