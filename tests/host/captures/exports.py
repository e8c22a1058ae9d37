"""Exports in the manner of various makers. Each is written from memory, not saved by an instrument."""

from dataclasses import dataclass

import numpy as np

SAMPLES = 48
A = np.round(3 * np.sin(np.arange(SAMPLES) * 0.7), 3)
B = np.round(20 + np.cos(np.arange(SAMPLES) * 0.3), 3)


@dataclass(frozen=True)
class Export:
    head: str
    row: str
    """Formatted with the index n, the time t in seconds, ms and us, and the values a and b."""
    rate_hz: float | None
    channels: dict[str, str | None]
    """Names and units, of a and then of b."""
    decimal: str = "."
    beside: tuple[str, ...] = ()
    tail: str = ""

    def text(self):
        step, rows = 1 / (self.rate_hz or 1), []
        for n, (a, b) in enumerate(zip(A, B, strict=True)):
            t = n * step
            row = self.row.format(n=n, m=n + 1, t=t, ms=t * 1e3, us=t * 1e6, early=t - 9 * step, a=a, b=b)
            rows.append((self.beside[min(n, len(self.beside) - 1)] if self.beside else "") + row)
        return self.head + "\n".join(rows).replace(".", self.decimal) + "\n" + self.tail


EXPORTS = {
    "lecroy": Export(
        "LECROYWR8404M,41234,Waveform\nSegments,1,SegmentSize,48\nSegment,TrigTime,TimeSinceSegment1\n"
        "#1,05-Mar-2024 10:15:42,0                 \nTime,Ampl\n",
        "{early:.7e},{a}",
        2.5e9,
        {"Ampl": None},
    ),
    "lecroy_spaces": Export(
        "LECROYHDO4104 9 Waveform\nSegments 1 SegmentSize 48\nTime Ampl\n", "{early:g} {a}", 1e6, {"Ampl": None}
    ),
    "yokogawa": Export(
        '"Header Size",15\n"Model Name","DLM3000"\n"Comment",""\n"BlockNumber",1,1\n"TraceName","CH1  ","CH2  "\n'
        '"BlockSize",48,48\n"VUnit","V","A"\n"SampleRate",1.25E+06,1.25E+06\n"HResolution",8.0E-07,8.0E-07\n'
        '"HOffset",-5.0E-03,-5.0E-03\n"HUnit","s","s"\n"DisplayBlockSize",48,48\n"DisplayPointNo.",1,1\n'
        '"Date","2024/03/05","2024/03/05"\n"Time","10:15:42.12","10:15:42.12"\n\n',
        ",{a:.3E},{b:.4E},",
        1.25e6,
        {"CH1": "V", "CH2": "A"},
    ),
    "yokogawa_timed": Export(
        '"Model","DL850"\n"TraceName","U1","I1"\n"VUnit","V","A"\n"HResolution",1.0E-05,1.0E-05\n"HUnit","s","s"\n',
        "{t:.6E},{a},{b}",
        1e5,
        {"U1": "V", "I1": "A"},
    ),
    "rohde": Export("in s,C1 in V,C2 in A\n", "{early:.6E},{a:.4E},{b:.4E}", 6.25e7, {"C1": "V", "C2": "A"}),
    "hameg": Export("[s],CH1[V],CH2[V]\n", "{early:.5E},{a},{b}", 5e5, {"CH1": "V", "CH2": "V"}),
    "saleae": Export(
        "Time [s],Channel 0,Channel 1\n", "{t:.9f},{a},{b}", 781_250, {"Channel 0": None, "Channel 1": None}
    ),
    "saleae_iso": Export("Time [s],Channel 0\n", "2024-03-05T10:15:{t:012.9f}+00:00,{a}", 1e4, {"Channel 0": None}),
    "hantek": Export("#CHANNEL:CH1\n#CLOCK=200uS\n#SIZE=48\n#UNITS:V\n\n", "{a}", None, {"CH1": "V"}),
    "hantek_timed": Export(
        "#timebase=200000(ns)\n,#voltbase=1000000(mv/100)\n#size=48\n", "{a},{b}", None, {"1": None, "2": None}
    ),
    "owon": Export(
        "Channel            :,CH1,CH2\nProbe attenuation  :,10X,10X\nPK-PK              :,6.0V,2.0V\n"
        "Time interval      :,0.20000uS,0.20000uS\n\nindex,CH1_Voltage(mV),CH2_Voltage(mV)\n",
        "{m},{a},{b}",
        5e6,
        {"CH1_Voltage": "mV", "CH2_Voltage": "mV"},
    ),
    "dewesoft": Export(
        "Data info\nFile name:\tC:\\Data\\run 1.dxd\nStart time:\t05.03.2024 10:15:42.120\nNumber of channels:\t2\n"
        "Sample rate:\t20000\nStore type:\talways fast\n\nEvents\nEvent Type\tEvent\tTime\tComment\n"
        "1\tstoring started\t0\t\n2\tstoring stopped\t0,0024\t\n\nData1\nTime (s)\tAI 1 (m/s2)\tTorque (Nm)\n",
        "{t:.5f}\t{a}\t{b}",
        2e4,
        {"AI 1": "m/s2", "Torque": "Nm"},
        decimal=",",
    ),
    "plecs": Export(
        '"Time / s","Am1:Measured current","Vm1:Measured voltage"\n',
        "{t!r},{a},{b}",
        1e6,
        {"Am1:Measured current": None, "Vm1:Measured voltage": None},
    ),
    "simulink": Export("time,Iabc(1),Iabc(2)\n", "{t:.15g},{a},{b}", 16_000, {"Iabc(1)": None, "Iabc(2)": None}),
    "ltspice": Export("time\tV(a)\tI(L1)\n", "{t:.15e}\t{a:e}\t{b:e}", 1e5, {"V(a)": None, "I(L1)": None}),
    "ngspice": Export(
        " time            v(out)          v(in)\n",
        " {t:.8e}  {a: .8e}  {b: .8e} ",
        1e5,
        {"v(out)": None, "v(in)": None},
    ),
    "digilent": Export(
        "#Digilent WaveForms Oscilloscope Acquisition\n#Date Time: 2024-03-05 10:15:42.120\n#Sample rate: 4e+06Hz\n"
        "#Channel 1: Range: 500 mV/div Offset: 0 V\n\nTime (s),Channel 1 (V),Channel 2 (V)\n",
        "{early:g},{a},{b}",
        4e6,
        {"Channel 1": "V", "Channel 2": "V"},
    ),
    "instek": Export(
        "Format,1.0B,\nMemory Length,48,\nSource,CH1,\nVertical Units,V,\nHorizontal Units,S,\n"
        "Sampling Period,2.000e-06,\nMode,Detail,\nWaveform Data,\n",
        "{early:.6e},{a},",
        5e5,
        {"CH1": "V"},
    ),
    "index_and_increment": Export(
        "X,CH1,Start,Increment,\nSequence,Volt,-3e-04,2e-06\n", "{n},{a:.3e},", 5e5, {"CH1": "Volt"}
    ),
    "increment_in_title": Export(
        "CH1(V),CH2(V),t0 = -6e-03s, tInc = 1e-05,\n", "{a},{b},,", 1e5, {"CH1": "V", "CH2": "V"}
    ),
    "settings_beside": Export(
        "",
        "{early:.6e},{a}",
        2500,
        {"1": None},
        beside=('"Record Length",48,"Points",', '"Sample Interval",4e-4,s,', '"Trigger Point",9,"Samples",', ",,,"),
    ),
    "settings_after": Export("t,a,b,,Sample rate,1 kHz\n", "{t},{a},{b}", 1e3, {"a": None, "b": None}),
    "german": Export(
        "Messung 7\n\nZeit;Strom;Temperatur\nms;A;°C\n",
        "{ms:g};{a};{b};",
        400,
        {"Strom": "A", "Temperatur": "°C"},
        decimal=",",
    ),
    "microseconds": Export("Time (µs),Ia [A],T [°C]\n", "{us:g},{a},{b}", 2e5, {"Ia": "A", "T": "°C"}),
    "campbell": Export(
        '"TOA5","Rig","CR1000","1234","Std.32","CPU:rig.CR1","55","Fast"\n"TIMESTAMP","RECORD","Shunt","Temp_C"\n'
        '"TS","RN","mV","Deg C"\n"","","Smp","Avg"\n',
        '"2024-03-05 10:15:{t:04.1f}",{n},{a},{b}',
        2,
        {"Shunt": "mV", "Temp_C": "Deg C"},
    ),
    "graphtec": Export(
        "Model,GL240\nSampling interval,1s\nAmp settings\nCH,Signal name,Input,Range\n"
        "CH1,Shunt,DC,5V\nCH2,Sink,TEMP,TC_K\n"
        "Data\nNumber,Date&Time,CH1,CH2,Alarm\nNO.,Time,V,degC,A1234\n",
        "{m},2024/03/05 10:15:{n:02},{a:+},{b:+},LLLL",
        1,
        {"CH1": "V", "CH2": "degC"},
    ),
    "hobo": Export(
        '"Plot Title: 2041"\n"#","Date Time, GMT+01:00","Current (A)","Temp (°C)"\n',
        "{m},03/05/24 01:{n:02}:00 PM,{a},{b}",
        1 / 60,
        {"Current": "A", "Temp": "°C"},
    ),
    "date_and_time": Export(
        "Date;Time;I;T\n", "05/03/2024;10:15:{n:02};{a};{b}", 1, {"I": None, "T": None}, decimal=","
    ),
    "serial_monitor": Export("10:14:59.900 -> ready\n", "10:15:{t:06.3f} -> {a},{b}", 10, {"1": None, "2": None}),
    "millis": Export("millis,ia,T1\n", "{ms:.0f},{a},{b}", 50, {"ia": None, "T1": None}, tail="Logging stopped\n"),
    "pandas": Export(",ia,ib\n", "{n},{a},{b}", None, {"ia": None, "ib": None}),
    "pandas_unnamed": Export("0,1\n", "{a},{b}", None, {"1": None, "2": None}),
    "pandas_indexed": Export(",0,1\n", "{n},{a},{b}", None, {"1": None, "2": None}),
    "numpy": Export("# t ia ib\n", "{t:.18e} {a:.18e} {b:.18e}", 1e3, {"ia": None, "ib": None}),
    "spaced_units": Export("Time (ms) Ia (A) Ib (A)\n", "{ms:g} {a} {b}", 1e3, {"Ia": "A", "Ib": "A"}),
    "spaced_title": Export("Recorded on the small bench\n", "{a} {b}", None, {"1": None, "2": None}),
    "spaced_label": Export("a\tb\tstate\n", "{a}\t{b}\tHB 1 hot", None, {"a": None, "b": None}),
    "time_last": Export("a,b,Frequenz\n(V),(-),(ms)\n", "{a},{b},{ms:g}", 1e3, {"a": "V", "b": None}),
    "names_like_units": Export("Bench,3\nV,A\n", "{a},{b}", None, {"V": None, "A": None}),
    "rate_above": Export("Sample Rate (kHz): 12.8\nx,y\n", "{a},{b}", 12_800, {"x": None, "y": None}),
}
