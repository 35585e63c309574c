"""Writers of small corpora in each supported layout, with synthetic labels.

`write_corpus(layout, directory, clips)` returns the path to read. The keys of `LAYOUT_WRITERS` are
the names that `detect_layout` returns, and "cambridge" is a table. Speaker IDs follow the layout's
format. Unless a clip sets `gender`, speakers alternate female and male. Each gender cycles through
`LANGUAGES` or `SONOS_LABELS`, so 28 speakers give four per entry.

L2-ARCTIC allows at most 12 speakers per gender, and CMU ARCTIC 7 female and 11 male speakers. The
Speech Accent Archive needs one text for all speakers, and concatenates each speaker's clips.
"""

import csv
import json
from dataclasses import dataclass, field
from types import SimpleNamespace

import av
import numpy as np
import soundfile
import soxr
from praatio import textgrid

from phonoprobe.audio import SAMPLE_RATE

LANGUAGES = ["english", "arabic", "hindi", "korean", "mandarin", "spanish", "vietnamese"]
SONOS_LABELS = [
    ("23", "17-28", "USA Mid-Atlantic", None),
    ("35", "29-41", "Latino", None),
    ("11", "9-16", "USA Southern", None),
    ("48", "42-54", "Asian", None),
    ("66", "55-100", "USA New England", None),
    ("30", "29-41", "USA Western", "Caucasian"),
    ("44", "42-54", "USA Inland-North", "African American"),
]


@dataclass
class Clip:
    """One utterance at 16 kHz. `words` and `phones` are (start, end, label), in seconds.

    Timings become TextGrids in the layouts that have them: table, folder, l2-arctic, allsstar.
    """

    speaker: str
    wave: np.ndarray
    text: str
    words: list = field(default_factory=list)
    phones: list = field(default_factory=list)
    gender: str = ""  # "female" or "male"


@dataclass
class Speaker:
    number: int
    gender: str
    gender_index: int  # index among the speakers of the same gender
    clips: list

    def select_label(self, choices):
        return choices[self.gender_index % len(choices)]

    @property
    def age(self):
        return 20 + self.number * 7 % 30


def write_corpus(layout, directory, clips):
    by_speaker, speakers = {}, []
    for clip in clips:
        by_speaker.setdefault(clip.speaker, []).append(clip)
    for number, speaker_clips in enumerate(by_speaker.values()):
        gender = speaker_clips[0].gender or ("female", "male")[number % 2]
        gender_index = sum(speaker.gender == gender for speaker in speakers)
        speakers.append(Speaker(number, gender, gender_index, speaker_clips))
    LAYOUT_WRITERS[layout](directory, speakers)
    return directory


def synthesize_tone(seconds=0.5, frequency=220):
    return (
        0.3 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE)
    ).astype("f4")


def create_tone_clips(speakers=4, clips_per_speaker=2):
    """Return 0.5 s sine tones, each labeled as one word."""
    clips = []
    for speaker in range(speakers):
        for index in range(clips_per_speaker):
            word, consonant = [("see", "S"), ("tea", "T")][index % 2]
            waveform = synthesize_tone(frequency=200 + 40 * speaker + 10 * index)
            phones = [(0.1, 0.2, consonant), (0.2, 0.4, "IY1")]
            clips.append(Clip(f"s{speaker}", waveform, word, [(0.1, 0.4, word)], phones))
    return clips


def write_audio(path, waveform, rate=SAMPLE_RATE, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    waveform = waveform if rate == SAMPLE_RATE else soxr.resample(waveform, SAMPLE_RATE, rate)
    soundfile.write(path, np.tile(waveform[:, None], channels), rate)


def encode_audio(path, waveform, codec, container=None, seekable=True, options=None):
    """Encode a mono `waveform` with FFmpeg. Unless `seekable`, write it as to a pipe."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = av.AudioFrame.from_ndarray(waveform[None].astype("f4"), "flt", "mono")
    frame.rate, frame.pts = SAMPLE_RATE, 0
    with path.open("wb") as file:
        target = file if seekable else SimpleNamespace(write=file.write)
        with av.open(target, "w", container) as output:
            stream = output.add_stream(codec, SAMPLE_RATE, options, layout="mono")
            output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_lines(path, lines, newline="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8", newline=newline)


def write_textgrid(path, seconds, tiers):
    path.parent.mkdir(parents=True, exist_ok=True)
    grid = textgrid.Textgrid()
    seconds = max([seconds, *(span[1] for spans in tiers.values() for span in spans)])
    for name, spans in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, [tuple(span) for span in spans], 0, seconds))
    grid.save(str(path), "long_textgrid", includeBlankSpaces=True)


def _write_alignment(path, clip):
    if clip.phones:
        write_textgrid(
            path, len(clip.wave) / SAMPLE_RATE, {"words": clip.words, "phones": clip.phones}
        )


def _concatenate_clips(clips):
    """Join `clips` with 0.2 s pauses. Return the result and each (start, end, text) span."""
    waveforms, spans, words, phones = [], [], [], []
    for clip in clips:
        start = sum(map(len, waveforms)) / SAMPLE_RATE
        spans.append((start, start + len(clip.wave) / SAMPLE_RATE, clip.text))
        words += [(start + onset, start + offset, label) for onset, offset, label in clip.words]
        phones += [(start + onset, start + offset, label) for onset, offset, label in clip.phones]
        waveforms += [clip.wave, np.zeros(SAMPLE_RATE // 5, "f4")]
    text = " ".join(clip.text for clip in clips)
    return Clip(clips[0].speaker, np.concatenate(waveforms), text, words, phones), spans


def _write_sonos(directory, speakers):
    splits = {"train": {}, "dev": {}, "test": {}}
    for speaker in speakers:
        split = list(splits)[speaker.number % 3]
        age, group, region, ethnicity = speaker.select_label(SONOS_LABELS)
        for number, clip in enumerate(speaker.clips):
            name = f"audio_{speaker.number:04}Qx{number:010}"
            write_audio(directory / "audios" / split / f"{name}.wav", clip.wave)
            splits[split][name] = {
                "audioLengthMs": len(clip.wave) * 1000 // SAMPLE_RATE,
                "content": {"domain": "Music", "subdomain": "TransportControl"},
                "speaker": {
                    "user_id": str(21000 + speaker.number), "user_group": "6", "age": age,
                    "age_group": group, "gender": speaker.gender, "dialectal_region": region,
                    "ethnicity": ethnicity,
                },
                "transcript": {
                    "text": clip.text, "normalized_text": clip.text.lower(),
                    "label": {"intent": "Mute", "slots": []},
                },
            }  # fmt: skip
    for split, records in splits.items():
        write_lines(directory / "metadata" / f"{split}_metadata.json", [json.dumps(records)])


def _write_common_voice(directory, speakers):
    accents = [
        "United States English", "Egyptian,Arabic accent",
        "India and South Asia (India, Pakistan, Sri Lanka)", "Korean", "Mandarin Chinese ",
        "learnt from Spanish", "vietnamese",
    ]  # fmt: skip
    root = directory / "cv-corpus-16.1-2023-12-06" / "en"
    header = "client_id path sentence up_votes down_votes age gender accents variant locale segment"
    rows = [header.split()]
    for speaker in speakers:
        age = ("twenties", "thirties", "fourties")[speaker.age // 10 - 2]
        for clip in speaker.clips:
            name = f"common_voice_en_{len(rows)}.mp3"
            write_audio(root / "clips" / name, clip.wave, (32_000, 48_000)[speaker.number % 2])
            labels = [age, speaker.gender, speaker.select_label(accents)]
            rows.append(
                [f"{speaker.number:0128x}", name, clip.text, "2", "0", *labels, "", "en", ""]
            )
    for table in ("validated.tsv", "train.tsv"):
        write_lines(root / table, map("\t".join, rows))


def _write_l2_arctic(directory, speakers):
    codes = {
        "female": "SKA LXC SVBI HJK MBMPS PNV ZHAA NCC TNI YDCK NJS THV",
        "male": "ABA BWC ASI HKK EBVS HQTV YBAA TXHC RRBI YKWK ERMS TLV",
    }
    for speaker in speakers:
        code = codes[speaker.gender].split()[speaker.gender_index]
        speaker_directory = directory / code / code if speaker.number % 2 else directory / code
        for number, clip in enumerate(speaker.clips, 1):
            name = f"arctic_a{number:04}"
            write_audio(speaker_directory / "wav" / f"{name}.wav", clip.wave, 44_100)
            write_lines(speaker_directory / "transcript" / f"{name}.txt", [clip.text])
            _write_alignment(speaker_directory / "textgrid" / f"{name}.TextGrid", clip)


def _write_cmu_arctic(directory, speakers):
    codes = {
        "female": "slt clb axb eey slp ljm lnh",
        "male": "bdl rms ksp jmk awb aew aup gka ahw fem rxr",
    }
    for speaker in speakers:
        speaker_directory = (
            directory / f"cmu_us_{codes[speaker.gender].split()[speaker.gender_index]}_arctic"
        )
        prompts = ['( arctic_b0539 "A prompt that was never recorded." )']
        for number, clip in enumerate(speaker.clips, 1):
            write_audio(speaker_directory / "wav" / f"arctic_a{number:04}.wav", clip.wave)
            prompts.insert(-1, f'( arctic_a{number:04} "{clip.text}" )')
        write_lines(speaker_directory / "etc" / "txt.done.data", prompts)


def _write_accent_archive(directory, speakers):
    rows = [
        "age,age_onset,birthplace,filename,native_language,sex,speakerid,country,file_missing?,,,",
        '40,35,"bern, switzerland",swiss,swiss,male,9001,switzerland,TRUE,,,',
        '21,10,"muri, switzerland",swiss,swiss,female,9002,switzerland,TRUE,,,no',
    ]
    readings = [_concatenate_clips(speaker.clips)[0] for speaker in speakers]
    if len({reading.text for reading in readings}) > 1:
        raise ValueError("the Speech Accent Archive needs the same text for every speaker")
    for speaker, reading in zip(speakers, readings, strict=True):
        language = speaker.select_label(LANGUAGES)
        name = f"{language}{speaker.number + 1}"
        path = directory / "recordings" / "recordings" / f"{name}.mp3"
        write_audio(path, reading.wave, 44_100, 1 + speaker.number % 2)
        labels = f"{language},{speaker.gender},{speaker.number},usa"
        rows.append(f'{speaker.age},6,"somewhere, usa",{name},{labels},FALSE,,,')
    write_lines(directory / "speakers_all.csv", rows, "\r\n")
    write_lines(directory / "reading-passage.txt", [readings[0].text])


def _write_allsstar(directory, speakers):
    for speaker in speakers:
        language = speaker.select_label(["ENG", "TUR", "HIN", "KOR", "CMN", "SPA", "VIE"])
        prefix = f"ALL_{speaker.number + 1:03}_{speaker.gender[0].upper()}_{language}"
        clip, spans = _concatenate_clips(speaker.clips)
        path = directory / f"ALL_{language}_ENG_HT1" / f"{prefix}_ENG_HT1.wav"
        write_audio(path, clip.wave, 22_050)
        tiers = {"utt": [(start, end, text.upper()) for start, end, text in spans]}
        if clip.phones:
            tiers |= {"Speaker - word": clip.words, "Speaker - phone": clip.phones}
        write_textgrid(path.with_suffix(".TextGrid"), len(clip.wave) / SAMPLE_RATE, tiers)
        if language != "ENG":  # talkers also recorded in their first language
            write_audio(
                directory / f"ALL_{language}_{language}_HT1/{prefix}_{language}_HT1.wav",
                synthesize_tone(),
            )


def _write_speak_and_improve(directory, speakers):
    rows, files = [';; CATEGORY "0" "" ""'], []
    for speaker in speakers:
        submission = f"SI114J-{speaker.number:05}"
        for start_index in range(0, len(speaker.clips), 2):
            name = f"{submission}-P1{start_index:04}"
            clip, spans = _concatenate_clips(speaker.clips[start_index : start_index + 2])
            write_audio(directory / f"data/flac/dev/01/{name}.flac", clip.wave)
            files.append(f"{name}\tdata/flac/dev/01/{name}.flac")
            spans.append(
                (spans[-1][1], len(clip.wave) / SAMPLE_RATE, "IGNORE_TIME_SEGMENT_IN_SCORING")
            )
            rows += [
                f"{name} 1 {submission} {onset:.2f} {offset:.2f} <o,Q5,B2,P1> {text}"
                for onset, offset, text in spans
            ]
    materials = directory / "reference-materials"
    write_lines(materials / "flists.flac" / "dev-asr.tsv", files)
    for name in ("dev-asr", "dev-subset-asr", "dev-fluent"):
        write_lines(materials / "stms" / f"{name}.stm", rows)


def _write_kaldi(directory, speakers, audio="audio/{speaker}/{name}.flac"):
    files = {}
    for speaker in speakers:
        split, speaker_id = ("train", "test")[speaker.gender_index % 2], f"{speaker.number:04}"
        age = 9 if speaker.gender_index % 4 > 1 else speaker.age
        lines = [("spk2gender", speaker_id, speaker.gender[0]), ("spk2age", speaker_id, age)]
        for number, clip in enumerate(speaker.clips):
            name = f"0{speaker_id}{number:04}"
            path = audio.format(speaker=speaker_id, name=name)
            write_audio(directory / path, clip.wave)
            lines += [
                ("wav.scp", name, path),
                ("utt2spk", name, speaker_id),
                ("text", name, clip.text),
            ]
        for file, key, value in lines:
            files.setdefault(directory / split / file, []).append(f"{key}\t{value}")
    for path, lines in files.items():
        write_lines(path, lines)


def _write_speechocean(directory, speakers):
    _write_kaldi(directory, speakers, "WAVE/SPEAKER{speaker}/{name}.WAV")


def _write_lhotse(directory, speakers):
    recordings, supervisions = [], []
    for speaker in speakers:
        for number, clip in enumerate(speaker.clips):
            name = f"{speaker.number:03}-{number}"
            write_audio(directory / f"audio/{name}.wav", clip.wave)
            source = {"type": "file", "channels": [0], "source": f"audio/{name}.wav"}
            recordings.append({"id": name, "sources": [source], "sampling_rate": SAMPLE_RATE})
            supervisions.append({
                "id": name, "recording_id": name, "start": 0.0, "channel": 0, "text": clip.text,
                "duration": len(clip.wave) / SAMPLE_RATE, "speaker": str(speaker.number),
                "gender": speaker.gender,
            })  # fmt: skip
    write_lines(directory / "recordings.jsonl", map(json.dumps, recordings))
    write_lines(directory / "supervisions.jsonl", map(json.dumps, supervisions))


def _write_table(directory, speakers):
    rows = [["audio", "speaker", "text", "textgrid", "gender", "age", "first_language"]]
    for speaker in speakers:
        labels = [speaker.gender, speaker.age, speaker.select_label(LANGUAGES)]
        for number, clip in enumerate(speaker.clips):
            name = f"audio/{speaker.number:03}-{number}"
            write_audio(directory / f"{name}.wav", clip.wave)
            _write_alignment(directory / f"{name}.TextGrid", clip)
            grid = f"{name}.TextGrid" if clip.phones else ""
            rows.append([f"{name}.wav", f"{speaker.number:03}", clip.text, grid, *labels])
    with (directory / "recordings.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)


def _write_directory(directory, speakers):
    rows = ["speaker,gender,age,first_language"]
    for speaker in speakers:
        speaker_directory = directory / f"speaker{speaker.number:03}"
        rows.append(
            f"{speaker_directory.name},{speaker.gender},{speaker.age},{speaker.select_label(LANGUAGES)}"
        )
        for number, clip in enumerate(speaker.clips):
            write_audio(speaker_directory / f"{number:03}.wav", clip.wave, 48_000, 2)
            write_lines(
                speaker_directory / f"{number:03}.{('lab', 'txt')[number % 2]}", [clip.text]
            )
            _write_alignment(speaker_directory / f"{number:03}.TextGrid", clip)
    write_lines(directory / "speakers.csv", rows)


LAYOUT_WRITERS = {
    "sonos": _write_sonos,
    "common-voice": _write_common_voice,
    "l2-arctic": _write_l2_arctic,
    "cmu-arctic": _write_cmu_arctic,
    "speech-accent-archive": _write_accent_archive,
    "allsstar": _write_allsstar,
    "speak-and-improve": _write_speak_and_improve,
    "speechocean762": _write_speechocean,
    "cambridge": _write_table,
    "kaldi": _write_kaldi,
    "lhotse": _write_lhotse,
    "table": _write_table,
    "folder": _write_directory,
}
