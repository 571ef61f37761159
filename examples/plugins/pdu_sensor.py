from earpy.hardware.integration import PowerIntegral
from earpy.hardware.sensor import SensorUnavailable

FILE = "class/pdu/outlet0/watts"


class Pdu:
    quality = "measured"
    source = "the rack's PDU"
    period_s = 2.0

    def __init__(self, sysfs, node, time_s):
        if sysfs.read_optional_int(FILE) is None:
            raise SensorUnavailable("There is no PDU.", "Load the pdu module.")
        self.sysfs = sysfs
        self.integral = PowerIntegral(longest_gap_s=10)

    def sample(self, time_s):
        return self.integral.add(time_s, self.sysfs.read_optional_int(FILE))
