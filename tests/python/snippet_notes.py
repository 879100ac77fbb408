"""What the manual's blocks of code need in order to run, beyond their own text.

A block needs no entry unless it is a fragment, or cannot run as it stands. An entry's key is a
piece of text that only its block has, on that page.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Note:
    #: Code around it: what a fragment lacks, and checks of what it did.
    before: str = ""
    after: str = ""
    #: Replacements in its text.
    swap: dict = field(default_factory=dict)
    #: Among "gpu", "full", "ucx" and the names of programs.
    needs: tuple = ()
    #: Why nothing here runs it.
    not_run: str = ""
    ranks: int = 0
    #: Python: the earlier programs stay alive; this rank is killed first.
    keeps_earlier: bool = False
    kills: int | None = None
    #: A console's last status, and a pattern for what is not compared.
    status: int = 0
    varies: str = ""


def note_of(block):
    notes = [note for key, note in NOTES.get(block.page, {}).items() if key in block.text]
    assert len(notes) <= 1, f"{block} has several notes"
    return notes[0] if notes else Note()


def python(source):
    return f"python - <<'END'\nimport tensorbus as tb\n{source}\nEND"


def cpp_main(declarations=""):
    headers = "#include <cstdlib>\n#include <iostream>\n#include <tensorbus/tensorbus.hpp>"
    return f"{headers}\nnamespace tb = tensorbus;\nint main() {{\n{declarations}"


def cpp_end(condition="true"):
    return f"if (!({condition})) std::exit(1);\n}}"


THEIRS = Note(not_run="it is the other project's code")
INSTALLS = Note(not_run="tests/install/test_install.py runs it")

# The folder checkpoint/ holds a torch.nn.Linear(4, 2), whose weight counts from 0 and bias is 1.
LINEAR = """
import torch, tensorbus as tb
bus, model = tb.Bus(), torch.nn.Linear(4, 2)
rank, world_size, step, run_id = 0, 1, 2, "first"
"""
TINY_GPT2 = python("""
from transformers import GPT2Config, GPT2Model
GPT2Model(GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16)).save_pretrained("gpt2")
""")
READERS = """
import threading
def read(name):
    with tb.Bus() as own:
        own.open(name, timeout=10).close()
"""
RESTARTING_ENGINE = """
import contextlib
seen, writer = [], bus.writer("events")
writer.send(b"first run")
writer.abort()
def handle(message):
    seen.append(bytes(message))
    with bus.writer("events") as restarted:
        restarted.send(b"second run")
"""
TWO_TRAINERS = """
import numpy, os
def shard(rank):
    rows = tb.Layout(tb.Mesh([0, 1]), [tb.Shard(0)])
    return {"w": tb.Sharded(numpy.array([10 + rank]), (2,), rows, rank)}
bus, state, local_rank, local_size, step, run_id = tb.Bus(), shard(0), 0, 1, 7, "first"
other = tb.Bus(os.environ["TENSORBUS_DIR"] + "/other")
other.publish("policy", shard(1), step=step, run=run_id)
"""
MPI_PROGRAM = """
#define _GNU_SOURCE
#include <mpi.h>
#include <shmemx.h>
#include <sys/mman.h>
#include <unistd.h>
int main(void) {
  int rank, size, bytes = 4096, descriptor = memfd_create("buffer", 0);
  if (ftruncate(descriptor, bytes) != 0) return 1;
  long* mapping = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  MPI_Init(0, 0);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
"""
OVERRUN = """
tensorbus cc -o overrun -x c - <<'END'
#include <shmem.h>
int main(void) {
  shmem_init();
  long source[129] = {0}, *dest = shmem_malloc(1024);
  if (shmem_my_pe() == 2) shmem_long_put(dest, source, 129, 0);
  shmem_barrier_all();
  shmem_finalize();
}
END
"""
PASS_ON = """
int main() {
  tb::Group group = tb::init();
  tb::Tensor inbox = group.empty({1}, tb::int32, {.device = "cuda:0"});
  tb::Tensor signal = group.empty({1}, tb::uint64, {.device = "cuda:0"});
  tb::Tensor source = tb::empty({1}, tb::int32, "cuda:0");
  tb::fill_bytes(signal, 0);
  tb::fill_bytes(source, 1 + group.rank());
  cudaDeviceSynchronize();
  gpu::Team team = group.kernel_handle("cuda:0");
  group.barrier();
  pass_on<<<1, 64>>>(team, inbox.data<int>(), source.data<int>(), 1, signal.data<uint64_t>());
  cudaDeviceSynchronize();
  group.check();
  return inbox.copy_to("cpu").data<int>()[0] != 0x01010101 * (2 - group.rank());
}
"""
DROPPING_ENGINE = python("""
from probes import eventually
bus, ids = tb.Bus(), [101, 102]
with bus.token_writer("engine0", 2, 2, capacity=128, on_full="drop") as engine:
    for _ in range(3):
        engine.send([[464, 3290], [13]], request_ids=ids)
    open("sent", "w").close()
    eventually(lambda: bus.list()[0].channel.readers[0].backlog == 0)
    engine.send([[318], [50256]], request_ids=ids, states=[False, True], stop=True)
""")
OWN_RECORD = {'"key_caches_3_rank0.device0"': 'os.path.basename(os.environ["TENSORBUS_DIR"])'}
PUBLISHED_STEP = 'with tb.Bus().token_writer("engine0") as engine: engine.send([[464, 3290]])'

NOTES = {
    "README.md": {
        "./dev demo": Note(not_run="it runs these tests, and test_examples.py runs the demo"),
        "Model(config)": Note(
            before="import torch\nModel, config = lambda sizes: torch.nn.Linear(*sizes), (4, 2)",
            after="assert model(model.weight.new_ones(4)).tolist() == [7, 23]",
        ),
    },
    "building.md": {"pip install": INSTALLS, "find_package": INSTALLS, "pkg-config": INSTALLS},
    "failures.md": {"./dev chaos": Note(not_run="it builds first; test_chaos.py runs the rest")},
    "channels.md": {
        "writer.claim(5)": Note(
            after='reader = bus.reader("frames")\nassert bytes(reader.receive()) == b"hello"\n'
            'assert numpy.from_dlpack(reader.receive()["x"]).all()'
        ),
        "while True": Note(
            before=RESTARTING_ENGINE,
            swap={"while True": "for _ in range(2)"},
            after='assert seen == [b"first run", b"second run"]',
        ),
    },
    "checkpoints.md": {
        "bus.load(": Note(
            after="from safetensors.numpy import load_file\n"
            'assert load_file("copy.safetensors")["weight"][1].tolist() == [4, 5, 6, 7]'
        ),
    },
    "command.md": {
        "tensorbus rm model": Note(before=python(PUBLISHED_STEP) + "\ntouch train.py"),
        "$ tensorbus tail": Note(
            before=f"mkfifo sent\n{{ {DROPPING_ENGINE}\n}} &\ncat sent",
            varies=".*messages in all\n",
        ),
        "$ tensorbus run": Note(
            before="""echo 'import os; os.environ["RANK"] == "2" and os.kill(os.getpid(), 9)' """
            "> train.py",
            status=137,
        ),
    },
    "fastdeploy.md": {
        "set_data_ipc(cache": Note(
            before="import os, tensorbus as tb\nfrom support_vendor import vendor_of\n"
            'cache = tb.from_blob(vendor_of("cuda:0").allocate(2 << 20), 2 << 20, "uint8")\n'
            "tb.fill_bytes(cache, 7)",
            swap=OWN_RECORD,
        ),
        "share_external_data": Note(
            before="import os",
            swap=OWN_RECORD,
            after="assert cache.tobytes() == bytes([7]) * (2 << 20)",
            keeps_earlier=True,
        ),
        "queue_key": Note(swap={"/srv/engine": "."}),
    },
    "from-fastdeploy.md": {"set_data_ipc": THEIRS, "speculate_save_output": THEIRS},
    "from-nvshmem.md": {
        "nvshmem_init": THEIRS,
        "nvshmem_signal_wait_until": THEIRS,
        "gpu::put_signal": Note(
            before="#include <tensorbus/device/group.cuh>\n#include <tensorbus/tensorbus.hpp>\n"
            "namespace tb = tensorbus;\nnamespace gpu = tb::gpu;",
            after=PASS_ON,
            ranks=2,
        ),
    },
    "from-torch-multiprocessing.md": {"mp.spawn": THEIRS, "queue.put": THEIRS},
    "group-hosts.md": {
        "unique_id": Note(
            before="import tensorbus as tb\nrank, size = 0, 1",
            swap={"eth0": "lo"},
            after="group.barrier()",
            needs=("ucx",),
        ),
        "mpirun": Note(not_run="it needs ssh; test_hosts_groups.py starts ranks on two hosts"),
    },
    "groups.md": {"lost_ranks": Note(kills=2)},
    "hosts.md": {
        "serve --listen 10": Note(
            before="tensorbus load checkpoint model\nmkfifo said",
            swap={
                "--listen 10.0.0.1:7000": "--listen 127.0.0.1:0 > said & read -r line < said",
                "pull 10.0.0.1:7000": 'pull "${line##* }"',
            },
            after="tensorbus ls --json | grep '\"version\": *2'",
            needs=("ucx", "openssl"),
        ),
        "tb.Server": Note(
            swap={"10.0.0.1:7000": "127.0.0.1:0"},
            after=f'open("address", "w").write(server.address)\n{PUBLISHED_STEP}',
            needs=("ucx", "openssl"),
        ),
        "snapshot.pull": Note(
            before='import numpy\nparameters = {"bias": numpy.zeros(2, "float32")}',
            swap={'"10.0.0.1:7000"': 'open("address").read()'},
            after='assert parameters["bias"].tolist() == [1, 1]\n'
            'assert tb.Bus().open("model")["bias"].device == "cuda:0"',
            needs=("ucx", "openssl"),
            keeps_earlier=True,
        ),
        "local_size": Note(before=TWO_TRAINERS, needs=("ucx", "openssl")),
        "10.0.0.2": Note(
            before='servers = [tb.Server(each, "127.0.0.1:0") for each in (bus, other)]\n'
            'parameters, version = {"w": numpy.zeros(2, "int64")}, 0',
            swap={'"10.0.0.1:7000", "10.0.0.2:7000"': "server.address for server in servers"},
            after='tb.stop(other.directory)\nassert parameters["w"].tolist() == [10, 11]',
            needs=("ucx", "openssl"),
        ),
    },
    "kernels.md": {
        "tb::Kernel": Note(
            before=cpp_main("""
                const char* source = "TB_KERNEL(row_sums, TB_GLOBAL tb_i32* sums, "
                                     "TB_GLOBAL tb_i32* rows, tb_i32 width) { *sums = width; }";
                tb::Tensor sums = tb::empty({1}, tb::int32, "cuda:0"), rows = sums;
                tb::Stream stream = tb::Stream::create("cuda:0");"""),
            after=cpp_end('*sums.copy_to("cpu", stream).data<int>() == 1000'),
        ),
    },
    "monitoring.md": {
        "OF IT RETIRED": Note(not_run="it is sample output, and test_monitoring.py checks top"),
        "--prometheus": Note(after="grep '^tensorbus_names' tensorbus.prom"),
    },
    "openshmem.md": {
        "MPI_Bcast": Note(
            before=MPI_PROGRAM,
            after="shmem_finalize();\nMPI_Finalize();\nreturn rank == 0 && mapping[1] != 7;\n}",
            ranks=2,
        ),
        "./overrun": Note(before=OVERRUN, status=1, varies="0x[0-9a-f]+"),
    },
    "plugins.md": {
        "mkdir plugins": Note(after="tensorbus devices | grep toy:0"),
        "tensorbus conform": Note(needs=("full",)),
    },
    "pytorch.md": {
        "tensorbus load gpt2": Note(before=TINY_GPT2, needs=("full",)),
        "AutoModelForCausalLM": Note(
            after="assert model(torch.tensor([[1, 2]])).logits.isfinite().all()", needs=("full",)
        ),
        "use_mem_pool": Note(
            after='assert tb.Bus().open("kv")["k"].shape == (1024, 8, 128)', needs=("gpu",)
        ),
        # Inductor takes a long time, and test_torch_send.py has it.
        "torch.compile": Note(swap={"fullgraph=True": 'fullgraph=True, backend="eager"'}),
    },
    "reshard.md": {
        "tb::reshard": Note(
            before=cpp_main("""
                tb::Group group = tb::init();
                int row[] = {group.rank(), group.rank()};
                tb::Tensor local = tb::from_blob(row, {1, 2}, tb::int32);"""),
            after=cpp_end("group.rank() < 2 ? result.local->data<int>()[3] == 3 : !result.local"),
            ranks=4,
        ),
    },
    "snapshots.md": {
        "after_readers": Note(
            before=READERS
            + 'for _ in "ab": threading.Thread(target=read, args=["weights"]).start()'
        ),
        "open_or_create": Note(after='assert sorted(snapshot) == ["bias", "weight"]'),
    },
    "tensors.md": {"tb::from_blob": Note(before=cpp_main(), after=cpp_end())},
    "torch-distributed.md": {
        "init_process_group": Note(
            # torchrun's store would listen on every interface.
            before='import os\nplace = {"rank": int(os.environ["RANK"]), "world_size": 2}',
            swap={
                'group("tensorbus")': 'group("tensorbus", f"file://{os.getcwd()}/store", **place)'
            },
        ),
    },
    "weight-sync.md": {
        "# Each trainer rank": Note(before=LINEAR),
        "tb.Destinations": Note(
            before="trained, model = model, torch.nn.Linear(4, 2)",
            swap={"while True": "while version < 2"},
            after="assert torch.equal(model.weight, trained.weight)",
        ),
        "copy=False": Note(
            before=READERS + "from unittest.mock import Mock\n"
            "optimizer, engine_ranks, step = Mock(), 1, 3\n"
            'model = torch.nn.ParameterList([torch.from_dlpack(tb.empty(4, "float32"))])\n'
            'bus.remove("policy")\nthreading.Thread(target=read, args=["policy"]).start()',
            after="assert not bus.list()",
        ),
    },
}
